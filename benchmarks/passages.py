"""Answer recall and CPU time of passage selection.

    python -m benchmarks.passages CORPUS

CORPUS is a folder with pages.jsonl.xz (`id`, `text`) and questions.jsonl (`question`, `page_id`, `answers`).
A page's id is its source and a number. The selector's constants were chosen on the even-numbered pages.
"""

import argparse
import json
import lzma
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from benchmarks.harness.report import figure, print_machine, print_table
from toolkit.extract.passages.select import select

BUDGETS = (7500, 4000, 2000, 1000, 400)
USUAL_CHARS = 30_000


@dataclass(frozen=True)
class Case:
    question: str
    answers: list[str]
    page_id: str
    text: str

    def groups(self) -> tuple[str, ...]:
        source, _, number = self.page_id.rpartition("-")
        half = "held out" if int(number[-1]) % 2 else "tuned on"
        return "all", half, source, *([f"{source}, {half}"] if source == "nq-en" else [])

    def is_answered(self, budget: int) -> bool:
        kept = select(self.text, self.question, budget).lower()
        return any(answer.lower() in kept for answer in self.answers)


def load(corpus: Path) -> list[Case]:
    with lzma.open(corpus / "pages.jsonl.xz") as lines:
        pages = {page["id"]: page["text"] for page in map(json.loads, lines)}
    questions = map(json.loads, (corpus / "questions.jsonl").read_bytes().splitlines())
    return [Case(q["question"], q["answers"], q["page_id"], pages[q["page_id"]]) for q in questions]


def report_recall(cases: list[Case]) -> None:
    groups = defaultdict(list)
    for case in cases:
        hits = [case.is_answered(budget) for budget in BUDGETS]
        for group in case.groups():
            groups[group].append(hits)
    table = (
        [group, str(len(rows)), *(f"{100 * mean(hits):.1f}" for hits in zip(*rows, strict=True))]
        for group, rows in sorted(groups.items())
    )
    print_table("Recall in %, by characters kept", ["Group", "Questions", *map(str, BUDGETS)], table)


def milliseconds(text: str, query: str, runs: int = 5) -> float:
    started = time.process_time()
    for _ in range(runs):
        select(text, query, BUDGETS[0])
    return 1000 * (time.process_time() - started) / runs


def report_speed(cases: list[Case]) -> None:
    times = [milliseconds(case.text, case.question, runs=1) for case in cases]
    print(f"\nCPU ms a page: median {median(times):.1f}, worst {max(times):.1f}")
    prose = "\n\n".join(dict.fromkeys(case.text for case in cases if "-en-" in case.page_id))
    question = cases[0].question
    shapes = {
        "prose": (prose, question),
        "huge query": (prose, prose[:100_000]),
        "no line breaks": (prose.replace("\n", " "), question),
        "one word": ("a", "a aaaaaa"),
        "only headings": ("# a\n## b\n", "a b"),
        "only fences": ("```\n", "a b"),
        "one table": ("| a | b |\n|---|---|\n", "a b"),
        "open links": ("[a](b(", "a b"),
        "full stops": (".", "a b"),
        "blank lines": (" \n", "a b"),
    }
    rows = []
    for name, (unit, query) in shapes.items():
        usual = (unit * (USUAL_CHARS // len(unit) + 1))[:USUAL_CHARS]
        small, large = milliseconds(usual, query, runs=20), milliseconds(usual * 10, query)
        rows.append([name, *map(figure, (small, large, large / small))])
    print_table("CPU ms, by characters", ["Shape", str(USUAL_CHARS), str(10 * USUAL_CHARS), "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    questions = load(parser.parse_args().corpus)
    print_machine()
    report_recall(questions)
    report_speed(questions)
