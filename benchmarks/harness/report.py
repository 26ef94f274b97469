"""Figures as Markdown tables, and ratios beside their targets."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True, slots=True)
class Target:
    bound: float
    is_ceiling: bool = True

    def cells(self, value: float, unit: str = "x") -> list[str]:
        """The target and the verdict."""
        met = value <= self.bound if self.is_ceiling else value >= self.bound
        side = "at most" if self.is_ceiling else "at least"
        return [f"{side} {self.bound:g}{unit}", "met" if met else "MISSED"]


def at_most(bound: float) -> Target:
    return Target(bound)


def at_least(bound: float) -> Target:
    return Target(bound, is_ceiling=False)


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print nothing when there are no rows."""
    body = list(rows)
    if not body:
        return
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    print(f"\n## {title}\n")
    for row in (header, ["-" * width for width in widths], *body):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_machine() -> None:
    """Call it before the work, so that the load is that of other programs."""
    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", facts.read_text()) if facts.exists() else None
    print(
        f"{platform.system()} {platform.machine()}, {model[1] if model else platform.processor()}, "
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f} at the start",
        flush=True,
    )
