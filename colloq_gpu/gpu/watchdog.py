"""The watchdog: attributes each reading to claims, and says which of them must be stopped."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

from ..core.cards import Card
from ..core.overuse import Conduct
from ..core.reasons import Reason
from ..system.family import Family, Household
from ..system.files import write_json
from ..system.processes import Process
from .readings import Reading


@dataclass(slots=True)
class Footprint:
    """What one process holds of one card. Times are monotonic."""

    name: str
    mib: int = 0
    grew_at: float = -inf
    used_at: float = -inf  # when it last computed, or changed what it holds


@dataclass(eq=False)
class Ward:
    """A job, or a person's servers, under watch."""

    key: int | str  # the job's id, or the person's name
    family: Family | Household
    conduct: Conduct
    status_file: Path
    facts: dict[str, Any]  # the part of the status file that is not the watchdog's
    since: float
    footprints: dict[str, dict[Process, Footprint]] = field(default_factory=dict)  # by card
    _written: object = None

    @property
    def on_cards(self) -> dict[Process, Footprint]:
        return {p: mark for seen in self.footprints.values() for p, mark in seen.items()}

    def publish(self, sampled_at: float) -> None:
        """Keep the status file true. Its modification time says when it was last known to be."""
        parts = [{"pid": p.pid, "name": f.name, "mib": f.mib} for p, f in self.on_cards.items()]
        figures = {"used_mib": self.conduct.used_mib, "peak_mib": self.conduct.peak_mib}
        content = {**self.facts, **figures, "processes": parts}
        with suppress(OSError):  # a full disk costs the job its gauge and nothing more
            if content != self._written:
                write_json(self.status_file, content, mode=0o644)
                self._written = content
            os.utime(self.status_file, (sampled_at, sampled_at))

    def trace(self, reading: Reading, own: list[Process], now: float) -> None:
        before, after = self.footprints.get(reading.uuid, {}), {}
        for process in own:
            seen = after[process] = before.get(process) or Footprint(process.title)
            mib = (reading.processes or {})[process.pid]
            if mib != seen.mib or process.pid in reading.computing:
                seen.used_at = now
            if mib is not None:
                seen.grew_at, seen.mib = now if mib > seen.mib else seen.grew_at, mib
        self.footprints[reading.uuid] = after


class Watchdog:
    def __init__(self) -> None:
        self._wards: dict[int | str, Ward] = {}
        self._owners: dict[str, dict[Process, Ward | None]] = {}
        self._unseen_since: dict[str, dict[int, float]] = {}
        self.unlisted_mib: dict[str, int] = {}  # by card: held by no process that it lists

    def watch(self, ward: Ward) -> None:
        """Call it again when more is known of which processes are the ward's."""
        self._wards[ward.key] = ward
        self._owners.clear()

    def forget(self, key: int | str) -> None:
        del self._wards[key]
        self._owners.clear()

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
        for ward in self._wards.values():
            if ward in used or ward.footprints.get(card.uuid):
                ward.trace(reading, [p for p, owner in owners.items() if owner is ward], now)
        # In a container, an older driver gives pids of the host. Any that is new may be a job's.
        lasting = [since for since in unseen.values() if since < now]
        for ward in holders:
            if ward not in used and any(since >= ward.since for since in lasting):
                used[ward] = None
        return used, strangers_mib

    def _owner(self, process: Process) -> Ward | None:
        lineage = list(process.lineage())
        wards = self._wards.values()
        # A person's job has their uid too, so the weaker proofs are asked last.
        for found in (
            (ward for ward in wards if ward.family.is_root_of(lineage)),
            (ward for ward in wards if ward.family.owns(process, lineage)),
            (ward for ward in wards if ward.family.has_uid_of(process)),
        ):
            if ward := next(found, None):
                ward.family.owns(process, lineage)  # which remembers it
                return ward
        return None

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
        steady = min(unlisted, self.unlisted_mib.get(card.uuid, unlisted))
        self.unlisted_mib[card.uuid] = unlisted
        return strangers_mib + steady
