"""What the service needs of a cluster."""

import asyncio
from collections.abc import Callable, Collection
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..core.claims import Need, Terms
from ..core.reasons import End, Reason, because
from ..runner.verdicts import one_line
from ..store.entries import Remote, Work


class Launch(NamedTuple):
    name: str  # of this attempt alone, so that it can be found again after a lost reply
    folder: Path
    work: Work
    terms: Terms


class Phase(Enum):
    WAITING = auto()
    STARTING = auto()  # it has a node, and its image is on its way
    HOPELESS = auto()  # it would wait for ever
    RUNNING = auto()
    ENDED = auto()


class Sighting(NamedTuple):
    phase: Phase
    id: str
    reason: Reason | None = None  # why it waits, or why the cluster has ended it
    node: str | None = None
    eta: float | None = None
    said: str = ""  # the last of its output, where the cluster keeps that


class NoAnswer(Exception):
    """What was asked may or may not have been done."""


class Declined(Exception):
    """The cluster has not taken the job. The reason may be a deferral."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def deferral(*, gpu: bool, error: str) -> Reason:
    return because(End.GPU_DEFERRED if gpu else End.DEFERRED, error=one_line(error))


class Lookout:
    """An engine's view of its cluster. All who ask for a fresh one share the next query."""

    def __init__(self) -> None:
        self.seen: dict[str, Sighting] | None = None
        self.trouble = ""
        self._hurry = asyncio.Event()
        self._next_look = asyncio.Event()

    async def look(self) -> None:
        self._hurry.set()
        await self._next_look.wait()

    def _begin_a_look(self) -> asyncio.Event:
        """Returns what to set once `seen` is fresh."""
        self._hurry.clear()
        looked, self._next_look = self._next_look, asyncio.Event()
        return looked


class Engine(Protocol):
    seen: dict[str, Sighting] | None  # by name; None while the cluster does not answer
    trouble: str
    is_polled: bool  # so news comes sooner if one looks
    vanished: Reason  # for a job that it no longer knows
    start_s: float  # how long a job may be STARTING

    def place(self, terms: Terms) -> Remote:
        """What the settings give such a job now. Raises Refusal."""

    def rehearse(self, launch: Launch) -> dict[str, Any]:
        """What `submit` would send."""

    async def watch(self, wanted: Callable[[], Collection[str]]) -> None:
        """Keep `seen` true, until cancelled."""

    async def look(self) -> None:
        """Return once `seen` is no older than this call."""

    async def submit(self, launch: Launch) -> None: ...

    async def remove(self, name: str, *, at_once: bool = False) -> None:
        """Stop it if need be, and leave nothing of it."""


def sliced(need: Need, size_mib: int | None) -> Remote:
    """A cluster has slices of one size. What does not fit in one gets whole cards."""
    if not need.cards:
        return Remote(0)
    if need.whole or not size_mib or (need.slice_mib or 0) > size_mib:
        return Remote(None, for_a_slice=not need.whole)
    return Remote(need.slice_mib or size_mib)
