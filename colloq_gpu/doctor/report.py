"""The findings as text: for the terminal, and as a file to paste into a bug."""

import os
import platform
import textwrap
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from .. import __version__
from .findings import Finding, Status

_LABELS = {
    Status.PASSED: "ok",
    Status.WARNING: "warning",
    Status.FAILED: "FAILED",
    Status.NOT_RUN: "not run",
}
_INDENT = " " * 9


def lines(finding: Finding) -> str:
    text = f"{_LABELS[finding.status]:<9}{finding.check}: {' '.join(finding.detail.split())}"
    return f"{text}\n{textwrap.indent(finding.remedy, _INDENT)}" if finding.remedy else text


def summary(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.status for finding in findings)
    return (
        f"{counts[Status.PASSED]} passed, {counts[Status.FAILED]} failed, "
        f"{counts[Status.WARNING]} with a warning, {counts[Status.NOT_RUN]} not run."
    )


def for_a_bug(findings: Sequence[Finding], seconds: float, *, guarded: bool) -> str:
    """It names neither the machine nor the user's home folder."""
    head = [
        f"colloq-gpu {__version__}, doctor --on-card{'' if guarded else ' --without-guard'}",
        f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, {seconds:.0f} s",
        f"{platform.platform()}, Python {platform.python_version()}, "
        f"{len(os.sched_getaffinity(0))} CPUs",
    ]
    text = "\n".join(["```", *head, "", *map(lines, findings), "", summary(findings), "```", ""])
    home = os.path.expanduser("~").rstrip("/")
    return text.replace(f"{home}/", "~/") if home else text
