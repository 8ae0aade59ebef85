"""A claim as it is stored: what was asked, what is to be run, and its latest attempt."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from ..core.cards import Card
from ..core.claims import Claim, Grant, State
from ..core.reasons import Reason
from ..system.accounts import Account


class Kind(StrEnum):
    JOB = "job"
    SERVER = "server"
    SUBMISSION = "submission"
    SCORING = "scoring"


class Mount(NamedTuple):
    source: str | None  # None is a tmpfs
    target: str
    size_mib: int = 0
    read_only: bool = False


@dataclass(frozen=True)
class Box:
    """The container that a job asks for."""

    engine: list[str]
    image: str
    environment: dict[str, str]
    working_dir: str | None
    mounts: list[Mount]


@dataclass(frozen=True)
class Walls:
    """The sandbox of a submission or a metric. It works in /out, and has no network."""

    mounts: list[Mount]  # read-only; a later one may cover a file of an earlier one
    environment: dict[str, str]
    keep: str  # the file of /out that it is run for
    image: str | None = None  # else `Work.python`, of this machine
    engine: list[str] | None = None  # else bubblewrap


@dataclass(frozen=True)
class Work:
    argv: list[str]  # empty for a notebook, or for an image's own command
    folder: str
    python: str
    umask: int
    account: Account
    environment: str  # the key of a blob
    notebook: str | None = None  # the key of a blob
    parameters: dict[str, Any] = field(default_factory=dict)
    box: Box | None = None
    walls: Walls | None = None
    veiled: bool = False  # it reads hidden files, so its sender may not see what it puts out
    source: str | None = None  # the file that the notebook was read from


@dataclass(frozen=True, slots=True)
class Attempt:
    number: int
    grant: Grant
    cards: tuple[Card, ...]  # as they were at the grant
    mark: str  # a secret that its processes carry
    cap_mib: int | None
    peak_mib: int | None = None
    reason: Reason | None = None
    ended_at: float | None = None

    @property
    def simulated(self) -> bool:
        return any(card.simulated for card in self.cards)


@dataclass(frozen=True, slots=True)
class Entry:
    claim: Claim
    kind: Kind
    name: str
    submitted_at: float
    likeness: str
    work: Work | None = None
    output: str | None = None
    sweep: int | None = None
    state: State = State.QUEUED
    reason: Reason | None = None
    ended_at: float | None = None
    attempt: Attempt | None = None

    @property
    def id(self) -> int:
        return self.claim.id

    @property
    def user(self) -> str:
        return self.claim.user

    @property
    def ran(self) -> Attempt | None:
        """The attempt that its state speaks of. One from before a `resume` is history."""
        current = self.attempt and self.attempt.grant.claim.order == self.claim.order
        return self.attempt if current and self.state is not State.QUEUED else None
