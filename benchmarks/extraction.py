"""Compares the HTML reader with trafilatura, and shows how its cost grows with the page.

    python -m benchmarks.extraction FILE.jsonl.xz [FILE.jsonl.xz ...]

Each file has one JSON object a line, with `id`, `html`, perhaps `url`, and one kind of label:

    truth, expected_markdown or expected_html   the main text, scored by word F1 and averaged over pages
    with and without                            pieces of text to keep and to drop, scored by F1 over all

`page_type` or `group` divides the scores further. A third of the pages, chosen by a hash of the id, is
reported as held out: do not look at those while changing the reader.
"""

import argparse
import gc
import hashlib
import json
import lzma
import re
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import lxml.html
import trafilatura

from benchmarks.harness.report import figure, print_machine, print_table
from toolkit.extract.html.reader import read_html

Page = dict[str, Any]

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
    "numbered code": lambda n: "<pre>" + "".join(f"<div><b>{i}</b><i>x = 1</i></div>" for i in range(n)),
    "formulas": lambda n: "<p>" + f"{SENTENCE}<math><mfrac><mi>α</mi><mn>2</mn></mfrac></math>" * n,
    "one formula": lambda n: "<math>" + "<msup><mi>α</mi><mn>2</mn></msup><mo>+</mo>" * n,
    "icons": lambda n: "<table>" + "<tr><th>Export<td><svg></svg><span class=sr-only>Yes</span>" * n,
    "footnotes": lambda n: (
        "".join(f"<p>{SENTENCE}<sup><a href=#n{i}>{i % 999}</a></sup></p>" for i in range(n))
        + "".join(f"<p id=n{i}>{SENTENCE}</p>" for i in range(n))
    ),
    "embedded body": lambda n: f"<script>state = {json.dumps({'body': [SENTENCE] * n})}</script>",
}
READERS: dict[str, Callable[[str, str], str]] = {
    "seekgate": lambda html, url: read_html(html, url, links=False).content,
    "trafilatura": lambda html, url: trafilatura.extract(html, url=url, output_format="markdown") or "",
    "trafilatura, plain text": lambda html, url: trafilatura.extract(html, url=url) or "",
}
_IMAGE_OR_TARGET = re.compile(r"!\[[^\]]*\]\([^)]*\)|(?<=\])\([^)]*\)")


def f1(output: str, truth: str) -> float:
    got, wanted = (Counter(re.findall(r"\w+", text.lower())) for text in (output, truth))
    overlap = (got & wanted).total()
    return 2 * overlap / (got.total() + wanted.total()) if overlap else 0.0


def truth_of(page: Page) -> str:
    if "expected_html" in page:
        return str(lxml.html.fromstring(page["expected_html"]).text_content())
    return _IMAGE_OR_TARGET.sub("", page["expected_markdown"]) if "truth" not in page else page["truth"]


def score(results: list[tuple[Page, str]]) -> float:
    if "with" not in results[0][0]:
        return mean(f1(output, truth_of(page)) for page, output in results)
    kept, leaked = (
        sum(
            " ".join(piece.split()) in " ".join(output.split())
            for page, output in results
            for piece in page[key]
        )
        for key in ("with", "without")
    )
    return 2 * kept / (kept + leaked + sum(len(page["with"]) for page, _ in results))


def groups_of(page: Page) -> list[str]:
    kind = page.get("page_type") or page.get("group")
    is_held_out = hashlib.sha256(page["id"].encode()).digest()[0] % 3 == 0
    return ["all", *["held out"] * is_held_out, *[f"type: {kind}"] * bool(kind)]


def compare(corpus: Path) -> None:
    results: dict[str, dict[str, list[tuple[Page, str]]]] = defaultdict(lambda: defaultdict(list))
    seconds = dict.fromkeys(READERS, 0.0)
    with lzma.open(corpus) as lines:
        for page in map(json.loads, lines):
            html = page.pop("html")
            for name, read in READERS.items():
                started = time.process_time()
                output = read(html, page.get("url", URL))
                seconds[name] += time.process_time() - started
                for group in groups_of(page):
                    results[group][name].append((page, output))
    rows = [
        [group, str(len(by_reader["seekgate"])), *(f"{score(each):.3f}" for each in by_reader.values())]
        for group, by_reader in sorted(results.items())
    ]
    rows.append(["CPU", "", *(f"{spent / seconds['trafilatura']:.2f}x" for spent in seconds.values())])
    print_table(f"F1 on {corpus.parent.name}", ["Group", "Pages", *READERS], rows)


def cost(html: str, reads: int) -> tuple[float, int]:
    """CPU time a read, in the best of five rounds, and the peak of Python's memory."""
    times = []
    for _ in range(5):
        started = time.process_time()
        for _ in range(reads):
            gc.disable()  # as in a parser worker, which collects between pages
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
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--no-growth", action="store_true", help="only score the pages")
    arguments = parser.parse_args()
    print_machine()
    for corpus in arguments.corpus:
        compare(corpus)
    if not arguments.no_growth:
        show_growth()
