"""From how an attempt ended to its verdict, wherever it ran."""

from ..core.overuse import is_victim
from ..core.reasons import End, Reason
from ..store.entries import Attempt, Kind

MOST_SETBACKS = 10
_HOST_FAULTS = (End.CARD_LOST, End.NEVER_LAUNCHED)
_INTERRUPTIONS = (End.RUNNER_DIED, End.NODE_FAILED, End.PREEMPTED, End.EVICTED, End.OUTPUT_UNSAVED)


def verdict(
    kind: Kind, attempt: Attempt, reason: Reason, setbacks: list[Reason], *, crowded: bool
) -> tuple[Reason, bool]:
    """The reason as it is stored, and whether the claim is owed another attempt."""
    if reason.code is not End.GPU_OUT_OF_MEMORY:
        # A sandboxed run has changed nothing outside, so it is safe to run it again.
        interrupted = reason.code in _INTERRUPTIONS and kind is not Kind.JOB
        killed = kind is Kind.SCORING and reason.values.get("signal") == "SIGKILL"
        owed = reason.code in _HOST_FAULTS or interrupted or killed
        return reason, owed and len(setbacks) < MOST_SETBACKS
    if not attempt.cards:
        return reason.adding(case="no_card"), False
    slice_mib = attempt.slice_mib
    if slice_mib and is_victim(reason, attempt.cap_mib or slice_mib, crowded=crowded):
        once_before = any(earlier.code is End.GPU_OUT_OF_MEMORY for earlier in setbacks)
        return reason.adding(case="crowded"), not once_before
    if attempt.cap_mib:
        return reason.adding(slice_mib=slice_mib, cap_mib=attempt.cap_mib), False
    return reason.adding(case="whole"), False
