"""Makes `device_map="auto"` plan for the slice, also where a notebook names its own budget."""

from __future__ import annotations

from functools import wraps
from typing import Any

import _colloq_gpu_guard as guard

from . import MIB, notice
from .hooks import unheld
from .language import _


def apply(modeling: Any) -> None:
    budget, cuda = modeling.get_max_memory, modeling.torch.cuda

    @wraps(budget)
    def budget_of_the_slice(max_memory: Any = None, *args: Any, **kwargs: Any) -> Any:
        named = max_memory is not None
        if (
            named and not any(isinstance(key, int) for key in max_memory)
        ) or not cuda.is_available():
            return budget(max_memory, *args, **kwargs)
        # First: accelerate takes any error from a card, a refused slice too, for "use the CPU".
        cap_mib = guard.slice_cap()
        found = budget(max_memory, *args, **kwargs)
        try:
            for card in range(cuda.device_count()) if cap_mib else ():
                if card in found:
                    # torch's figure is already what is left of the slice.
                    most = cuda.mem_get_info(card)[0] + cuda.memory_reserved(card)
                    if named and found[card] > most:
                        _say_clamped(found[card], most)
                    found = {**found, card: min(found[card], most)}
        except Exception as error:
            unheld("accelerate", error)
        return found

    modeling.get_max_memory = budget_of_the_slice


def _say_clamped(wanted: int, most: int) -> None:
    text = _("{library}'s limit of {wanted} MiB is more than this slice has; using {most}.")
    notice(text.format(library="accelerate", wanted=wanted // MIB, most=most // MIB))
