"""What a check found. One that could not run says so, and never counts as passed."""

from enum import StrEnum
from typing import Any, NamedTuple


class Status(StrEnum):
    PASSED = "passed"
    WARNING = "warning"
    FAILED = "failed"
    NOT_RUN = "not_run"


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str
    remedy: str | None = None
    figures: dict[str, Any] | None = None


def passed(check: str, detail: str, **figures: Any) -> Finding:
    return Finding(check, Status.PASSED, detail, None, figures or None)


def warning(check: str, detail: str, remedy: str, **figures: Any) -> Finding:
    return Finding(check, Status.WARNING, detail, remedy, figures or None)


def failed(check: str, detail: str, remedy: str, **figures: Any) -> Finding:
    return Finding(check, Status.FAILED, detail, remedy, figures or None)


def not_run(check: str, why: str, remedy: str | None = None) -> Finding:
    return Finding(check, Status.NOT_RUN, why, remedy)
