"""What the sampler reports."""

from collections.abc import Sequence
from typing import NamedTuple

NO_DRIVER = "no NVIDIA driver is installed (no libnvidia-ml.so.1)"


class Found(NamedTuple):
    """A card as its driver lists it."""

    uuid: str
    number: int  # the driver's index
    model: str
    memory_mib: int | None  # total less reserved
    minor: int | None = None  # of its device node
    simulated: bool = False


class Reading(NamedTuple):
    """One sample of one card. None is "the driver did not say", at either level."""

    uuid: str
    time: float  # when the sample began
    free_mib: int | None
    processes: dict[int, int | None] | None  # MiB by pid
    answered: bool = True
    computing: Sequence[int] = ()  # the pids that may have run a kernel in the last moments
