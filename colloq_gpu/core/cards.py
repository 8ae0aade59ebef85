"""What there is to hand out: cards, in pools, on hosts."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

DEFAULT_RUNS_PER_CARD = 4
MOST_RUNS_PER_CARD = 8
CONTEXT_MIB = 512
LEAST_CAP_MIB = 256
DESKTOP_MIB = 256


class Role(StrEnum):
    OPEN = "open"
    SUBMISSIONS = "submissions"


class Backend(StrEnum):
    LOCAL = "local"
    SLURM = "slurm"  # its cards in the ledger only say how much may be handed to it at once
    KUBERNETES = "kubernetes"  # its cards are slots


class Condition(StrEnum):
    READY = "ready"
    DRAINED = "drained"
    SILENT = "silent"  # its last reading failed, or is late
    LOST = "lost"  # silent for so long that its holders are put back
    UNREADABLE = "unreadable"  # it does not say what a person's kernels hold
    GONE = "gone"  # no longer listed by the driver
    ELSEWHERE = "elsewhere"  # another service on this machine manages it


class Host(NamedTuple):
    """CPUs and RAM, which several pools may share. `None` is no limit."""

    name: str
    cpus: int | None = None
    ram_mib: int | None = None


class Pool(NamedTuple):
    name: str
    host: Host
    id: int | None = None
    backend: Backend = Backend.LOCAL


@dataclass(frozen=True, slots=True)
class Card:
    uuid: str
    pool: str
    index: int
    model: str
    memory_mib: int | None
    runs_per_card: int = DEFAULT_RUNS_PER_CARD
    role: Role = Role.OPEN
    condition: Condition = Condition.READY
    outside_mib: int = 0  # held by processes that we did not start
    simulated: bool = False
    backend: Backend = Backend.LOCAL
    shard_mib: int | None = None  # a cluster has one size of slice, or none

    @property
    def capacity(self) -> int:
        """What the ledger counts against. A card of unknown size is one indivisible unit."""
        return self.memory_mib or 1

    @property
    def default_slice(self) -> int:
        if self.shard_mib:
            return self.shard_mib
        return self.memory_mib // self.runs_per_card if self.memory_mib else self.capacity

    @property
    def withheld_mib(self) -> int:
        return max(0, self.outside_mib - DESKTOP_MIB)

    def is_model(self, names: tuple[str, ...]) -> bool:
        return not names or any(name.casefold() in self.model.casefold() for name in names)


def cap_mib(slice_mib: int, context_mib: int = CONTEXT_MIB) -> int:
    """What a framework may allocate: the CUDA context comes on top of its own count."""
    return max(LEAST_CAP_MIB, slice_mib - context_mib)
