"""What one check found."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "failed", "untried"]


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["model", "provider", "store"]
    name: str
    status: Status
    detail: str
    fix: str | None = None
