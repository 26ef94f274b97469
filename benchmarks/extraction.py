"""Compares the HTML reader with plain trafilatura, and shows how its cost grows with the page.

    python -m benchmarks.extraction pages.jsonl.xz

The corpus has one JSON object a line, with `id`, `url`, `page_type`, `html` and `truth` (the main text).
"""

import argparse
import gc
import json
import lzma
import re
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import trafilatura

from benchmarks.harness.report import figure, print_machine, print_table
from toolkit.extract.html.reader import read_html

URL = "https://example.org/"
SENTENCE = "The tide turned at noon, and the boats came home with <a href='/catch'>their catch</a>. "
SHAPES: dict[str, Callable[[int], str]] = {
    "wide": lambda n: "".join(f"<div><p>{i} {SENTENCE}</p></div>" for i in range(n)),
    "deep": lambda n: f"<div>{SENTENCE}" * n,
    "deep, stray end tags": lambda n: f"<div>{SENTENCE}</b>" * n,
    "one paragraph": lambda n: f"<p>{SENTENCE * n}</p>",
    "table": lambda n: "<table>" + f"<tr><td>12</td><td>{SENTENCE}</td></tr>" * n,
    "list": lambda n: "<ul>" + f"<li>{SENTENCE}</li>" * n,
    "code": lambda n: "<pre>" + "<span>x</span> = <span>1</span>\n" * n,
}
READERS: dict[str, Callable[[str, str], str]] = {
    "seekgate": lambda html, url: read_html(html, url, links=False).content,
    "trafilatura": lambda html, url: trafilatura.extract(html, url=url, output_format="markdown") or "",
}


def f1(output: str, truth: str) -> float:
    got, wanted = (Counter(re.findall(r"\w+", text.lower())) for text in (output, truth))
    overlap = (got & wanted).total()
    return 2 * overlap / (got.total() + wanted.total()) if overlap else 0.0


def compare(corpus: Path) -> None:
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    seconds = dict.fromkeys(READERS, 0.0)
    with lzma.open(corpus, "rt", encoding="utf-8") as lines:
        for page in map(json.loads, lines):
            for name, read in READERS.items():
                started = time.process_time()
                output = read(page["html"], page["url"])
                seconds[name] += time.process_time() - started
                for group in (f"type: {page['page_type']}", "all"):
                    scores[group][name].append(f1(output, page["truth"]))
    rows = (
        [group, str(len(by_reader["seekgate"])), *(f"{mean(values):.3f}" for values in by_reader.values())]
        for group, by_reader in sorted(scores.items())
    )
    print_table("F1", ["Group", "Pages", *READERS], rows)
    ours, theirs = seconds.values()
    print_table("CPU seconds", [*READERS, "Ratio"], [[*map(figure, (ours, theirs, ours / theirs))]])


def cost(html: str, reads: int) -> tuple[float, int]:
    """CPU time a read, in the best of five rounds, and the peak of Python's memory."""
    times = []
    for _ in range(5):
        started = time.process_time()
        for _ in range(reads):
            gc.disable()  # as in a worker, which collects between pages
            read_html(html, URL)
            gc.enable()
        times.append((time.process_time() - started) / reads)
    tracemalloc.start()
    read_html(html, URL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def show_growth() -> None:
    rows = []
    for name, build in SHAPES.items():
        small, large = cost(build(3_000), reads=10), cost(build(30_000), reads=1)
        rows.append([name, *(f"{figure(ten / one)}x" for one, ten in zip(small, large, strict=True))])
    print_table("Ten times the page", ["Shape", "Time", "Memory"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    print_machine()
    compare(corpus)
    show_growth()
