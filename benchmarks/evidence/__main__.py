"""How often a model's first search holds the answer, and what it costs, through a running gateway.

    python -m benchmarks.evidence CORPUS [recall] [reranker] [rounds]

CORPUS is the folder that holds the test sets which questions.py names. Only held-out questions are asked.
"""

import argparse
import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

import orjson
from aiohttp import web

from benchmarks.evidence.questions import Question, load
from benchmarks.evidence.world import Behaviour, World
from benchmarks.harness import meters, servers
from benchmarks.harness.apis import Json
from benchmarks.harness.load import AUTHORIZATION, open_session
from benchmarks.harness.processes import HOST, workspace
from benchmarks.harness.report import figure, print_machine, print_table, progress
from benchmarks.harness.stub import MODEL
from benchmarks.tokens import token_counter

_HITS_ONLY = {"read_pages": 0}
_PARTS = ("recall", "reranker", "rounds")


@dataclass(frozen=True)
class Trial:
    question: Question
    requests: list[Json]
    seconds: float
    cpu_seconds: float

    @property
    def results(self) -> list[str]:
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "tool"]

    @property
    def is_answered(self) -> bool:
        return any(map(self.question.is_answered_by, self.results))


async def ask_all(
    questions: Sequence[Question], search: Mapping[str, Any], behaviour: Behaviour
) -> list[Trial]:
    """Ask a fresh gateway the questions, one at a time."""
    progress(f"Asking {len(questions)} questions with {search or 'the defaults'}, {behaviour}")
    world, trials = World(questions, behaviour), []
    runner = web.AppRunner(world.app(), access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    config = servers.stub_config(f"http://{HOST}:{runner.addresses[0][1]}")
    config |= {"search": dict(search), "extract": servers.LOOPBACK_PAGES}
    with workspace() as folder, servers.seekgate(folder, config) as gateway:
        async with open_session() as session:
            for question in questions:
                body = {"model": MODEL, "messages": [{"role": "user", "content": question.text}]}
                cpu, began = meters.cpu_seconds([gateway]), time.perf_counter()
                url = f"{gateway.url}/v1/chat/completions"
                async with session.post(
                    url, json=body, headers=AUTHORIZATION, raise_for_status=True
                ) as reply:
                    await reply.read()
                seconds = time.perf_counter() - began
                cpu = meters.cpu_seconds([gateway]) - cpu
                trials.append(Trial(question, world.requests[question.text], seconds, cpu))
        memory = meters.megabytes([gateway])
    progress(f"The first answer took {trials[0].seconds:.2f} s, and the gateway ended with {memory:.0f} MB")
    await runner.cleanup()
    return trials


def report_recall(questions: Sequence[Question], setups: Mapping[str, tuple[Json, Behaviour]]) -> None:
    groups = sorted({question.group for question in questions})
    rows = [
        [
            "Questions",
            "",
            str(len(questions)),
            *(str(sum(q.group == g for q in questions)) for g in groups),
            "",
        ]
    ]
    for name, setup in setups.items():
        trials = asyncio.run(ask_all(questions, *setup))
        parts = [trials, *([each for each in trials if each.question.group == group] for group in groups)]
        rows.append(
            [
                name,
                figure(mean(len(each.results[0]) for each in trials)),
                *(f"{100 * mean(each.is_answered for each in part):.1f}" for part in parts),
                figure(1000 * mean(each.cpu_seconds for each in trials if each.question.group == "news")),
            ]
        )
    print_table(
        "Answer in the first result, in %", ["Search", "Characters", "All", *groups, "CPU ms, news"], rows
    )


def report_rounds(questions: Sequence[Question]) -> None:
    """Compare ways to an answer that no title or snippet has."""
    questions = [
        each
        for each in questions
        if each.group == "news"
        and not any(each.is_answered_by(f"{page.title} {each.snippet(page)}") for page in each.pages)
    ]
    setups = {
        "Evidence": ({}, Behaviour(reads="the right page", is_slow=True)),
        "Hits, then the right page": (_HITS_ONLY, Behaviour(reads="the right page", is_slow=True)),
        "Hits, then the top three": (_HITS_ONLY, Behaviour(reads="the top three", is_slow=True)),
    }
    count, rows = token_counter(), []
    for name, setup in setups.items():
        trials = asyncio.run(ask_all(questions, *setup))
        tokens = (
            sum(count(orjson.dumps([body["messages"], body.get("tools")]).decode()) for body in each.requests)
            for each in trials
        )
        seconds = [each.seconds for each in trials if each.is_answered]
        answered = 100 * mean(each.is_answered for each in trials)
        rounds = mean(len(each.requests) for each in trials)
        rows.append([name, *map(figure, (answered, rounds, mean(tokens), median(seconds), mean(seconds)))])
    header = ["Search", "Answered, %", "Rounds", "Input tokens", "Median s to an answer", "Mean s"]
    print_table(
        f"{len(questions)} questions whose answer is only in a page, with realistic delays", header, rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=_PARTS, help="the default is all three")
    options = parser.parse_args()
    if unknown := set(options.parts).difference(_PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    print_machine()
    questions = list({each.text: each for each in load(options.corpus) if each.is_held_out}.values())
    setups: dict[str, tuple[Json, Behaviour]] = {}
    if "recall" in options.parts:
        setups["Five hits"] = _HITS_ONLY, Behaviour()
        setups["mode: read"] = _HITS_ONLY, Behaviour(mode="read")
        setups["Evidence"] = {}, Behaviour()
        setups["Evidence in 3,000"] = {"result_chars": 3000}, Behaviour()
    if "reranker" in options.parts:
        from toolkit.extract.passages.cross_encoder import folder_of
        from toolkit.extract.passages.rerankers import LOCAL_MODEL

        reranker = {"model": str(folder_of(LOCAL_MODEL))}
        setups["Reranked, in 3,000"] = {"result_chars": 3000, "reranker": reranker}, Behaviour()
    if setups:
        report_recall(questions, setups)
    if "rounds" in options.parts:
        report_rounds(questions)


if __name__ == "__main__":
    main()
