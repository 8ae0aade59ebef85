"""The watchdog: attributes each reading to claims, and says which of them must be stopped."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.cards import Card
from ..core.overuse import Conduct
from ..core.reasons import Reason
from ..system.family import Family
from ..system.files import write_json
from ..system.processes import Process
from .readings import Reading


@dataclass(eq=False)
class Ward:
    """A claim under watch."""

    claim_id: int
    family: Family
    conduct: Conduct
    status_file: Path
    facts: dict[str, Any]  # the part of the status file that never changes
    since: float
    _written: object = None

    def publish(self, sampled_at: float) -> None:
        """Keep the status file true. Its modification time says when it was last known to be."""
        figures = {"used_mib": self.conduct.used_mib, "peak_mib": self.conduct.peak_mib}
        with suppress(OSError):  # a full disk costs the job its gauge and nothing more
            if figures != self._written:
                write_json(self.status_file, self.facts | figures, mode=0o644)
                self._written = figures
            os.utime(self.status_file, (sampled_at, sampled_at))


class Watchdog:
    def __init__(self) -> None:
        self._wards: dict[int, Ward] = {}
        self._owners: dict[str, dict[Process, Ward | None]] = {}
        self._unseen_since: dict[str, dict[int, float]] = {}
        self._unlisted_mib: dict[str, int] = {}

    def watch(self, ward: Ward) -> None:
        self._wards[ward.claim_id] = ward
        self._owners.clear()

    def forget(self, claim_id: int) -> None:
        del self._wards[claim_id]
        self._owners.clear()

    def processes_of(self, ward: Ward) -> set[Process]:
        """Those that the latest readings show on a card."""
        owners = self._owners.values()
        return {process for seen in owners for process, owner in seen.items() if owner is ward}

    def review(
        self, card: Card, reading: Reading, now: float
    ) -> tuple[list[tuple[Ward, Reason]], int]:
        """Who must be stopped, and how many MiB of the card are not any claim's.

        `now` is monotonic, so that a step of the clock stops nobody.
        """
        used, strangers_mib = self._attribute(card, reading, now)
        offenders = []
        for ward in self._wards.values():
            if reason := ward.conduct.judge(card, used.get(ward, 0), reading.free_mib, now):
                offenders.append((ward, reason))
            if card.uuid in ward.conduct.shares:
                ward.publish(reading.time)
        return offenders, self._outside_mib(card, reading, used, strangers_mib)

    def _attribute(
        self, card: Card, reading: Reading, now: float
    ) -> tuple[dict[Ward, int | None], int]:
        holders = [ward for ward in self._wards.values() if card.uuid in ward.conduct.shares]
        if reading.processes is None:
            return dict.fromkeys(holders), 0
        used: dict[Ward, int | None] = {}
        strangers_mib = 0
        known, owners = self._owners.get(card.uuid, {}), {}
        unseen_before, unseen = self._unseen_since.get(card.uuid, {}), {}
        for pid, mib in reading.processes.items():
            if (process := Process.of(pid)) is None:
                unseen[pid] = unseen_before.get(pid, now)
                continue
            ward = owners[process] = known[process] if process in known else self._owner(process)
            if ward is None:
                strangers_mib += mib or 0
            else:
                so_far = used.get(ward, 0)
                used[ward] = None if mib is None or so_far is None else so_far + mib
        self._owners[card.uuid], self._unseen_since[card.uuid] = owners, unseen
        # In a container, an older driver gives pids of the host. Any that is new may be a job's.
        lasting = [since for since in unseen.values() if since < now]
        for ward in holders:
            if ward not in used and any(since >= ward.since for since in lasting):
                used[ward] = None
        return used, strangers_mib

    def _owner(self, process: Process) -> Ward | None:
        lineage = list(process.lineage())
        wards = sorted(self._wards.values(), key=lambda ward: ward.family.runner not in lineage)
        return next((ward for ward in wards if ward.family.owns(process, lineage)), None)

    def _outside_mib(
        self, card: Card, reading: Reading, used: dict[Ward, int | None], strangers_mib: int
    ) -> int:
        if card.memory_mib is None or reading.free_mib is None:
            return 0
        ours = sum(
            getattr(ward.conduct.shares.get(card.uuid), "mib", 0) if mib is None else mib
            for ward, mib in used.items()
        )
        unlisted = max(0, card.memory_mib - reading.free_mib - ours - strangers_mib)
        # The total and the list are read one after the other, so one sample alone can mislead.
        steady = min(unlisted, self._unlisted_mib.get(card.uuid, unlisted))
        self._unlisted_mib[card.uuid] = unlisted
        return strangers_mib + steady
