"""What a claim's processes are told of their slice: variables, and the status file's facts."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..store.entries import Attempt
from ..system.family import MARK


class Places(NamedTuple):
    """Our files, by the paths that the claim's processes know them under."""

    guard: str
    status: str
    simulated_use: str


def layers(attempt: Attempt) -> list[str]:
    """What holds the claim to its slice."""
    return ["guard"] * bool(attempt.cap_mib) + ["watchdog"] * bool(attempt.cards)


def variables(attempt: Attempt, places: Places) -> dict[str, str]:
    uuids = ",".join(card.uuid for card in attempt.cards)
    found = {
        "CUDA_VISIBLE_DEVICES": uuids,
        "COLLOQ_GPU_CARDS": uuids,
        "COLLOQ_GPU_STATUS": places.status,
        MARK: attempt.mark,
    }
    if attempt.cap_mib:
        found["COLLOQ_GPU_MEMORY_MB"] = str(attempt.cap_mib)
    if sizes := [card.memory_mib for card in attempt.cards if card.memory_mib]:
        found["COLLOQ_GPU_CARD_MB"] = str(min(sizes))
    if attempt.simulated:
        found["COLLOQ_GPU_SIMULATED_USE"] = places.simulated_use
    return found


def in_front(environment: Mapping[str, str], name: str, folder: str) -> dict[str, str]:
    """The search path `name`, with `folder` first."""
    rest = environment.get(name, os.defpath if name == "PATH" else "").split(":")
    return {name: ":".join([folder, *(entry for entry in rest if entry and entry != folder)])}


def facts(attempt: Attempt) -> dict[str, Any]:
    return {
        "cards": [card.index for card in attempt.cards],
        "model": attempt.cards[0].model if attempt.cards else None,
        "simulated": attempt.simulated,
        "slice_mib": attempt.grant.slice_mib,
        "deadline": attempt.grant.deadline,
        "enforced_by": layers(attempt),
    }
