"""A claim as it is stored: what was asked, what is to be run, and its latest attempt."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from ..core.cards import Card
from ..core.claims import Claim, Grant, State
from ..core.reasons import DEFERRALS, Reason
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
    preload: list[str] = field(default_factory=list)  # modules, imported before the first cell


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
    script: str | None = None  # a Pod cannot see it, so it gets a copy


@dataclass(frozen=True)
class Remote:
    """An attempt on a cluster as it really is, which the ledger's grant only stands for."""

    slice_mib: int | None  # per card: 0 with none, and None if the size is unknown
    for_a_slice: bool = False  # it has a whole card, and had asked for less
    started: bool = False
    cards: list[int] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)
    cardless: bool = False  # the node's driver showed none of its cards
    id: str | None = None  # Slurm's, or the Pod's name
    node: str | None = None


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
    remote: Remote | None = None

    @property
    def slice_mib(self) -> int | None:
        return self.remote.slice_mib if self.remote else self.grant.slice_mib

    @property
    def was_deferred(self) -> bool:
        """Then it does not count, and the next takes its number."""
        return bool(self.reason and self.reason.code in DEFERRALS)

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

    @property
    def started(self) -> Attempt | None:
        """As `ran`, but not while a cluster has it and has yet to start it."""
        ran = self.ran
        return None if ran and ran.remote and not ran.remote.started else ran
