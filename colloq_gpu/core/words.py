"""Reasons in plain words.

A template's key is a reason's code, followed by its `case` value where it has one.
"""

from collections.abc import Callable
from string import Formatter
from typing import Any

from .reasons import Reason
from .units import span

_SMALLER = "Use a smaller batch or a smaller model"

_TEMPLATES = {
    "cards_full": "Waiting for a card: those that suit it are full.",
    "cards_held_outside": (
        "Waiting for a card: programs that colloq-gpu did not start hold {outside_mib} MiB "
        "of the room that it needs."
    ),
    "cards_out_of_service": (
        "Waiting for a card: those that suit it are drained, gone or not answering. "
        "See `colloq-gpu cards`."
    ),
    "reserved": "Waiting for a card: those with room are reserved until {until:moment}.",
    "reservation_ahead": (
        "A card has room, but is reserved from {until:moment}. "
        "With a time limit of {until:limit} or less this would start now."
    ),
    "room_kept": (
        "The free room is kept for a job that is ahead in the queue and can start by "
        "{until:moment}. With a time limit of {until:limit} or less this would start now."
    ),
    "room_kept.soon": "The free room is kept for a job that is ahead in the queue.",
    "reservation_ahead.soon": "A card has room, but is reserved from {until:moment}.",
    "cpus_full": "Waiting for CPUs: it needs {cpus}, and {free} of them are free.",
    "ram_full": "Waiting for RAM: it needs {ram_mib} MiB, and {free} MiB are free.",
    "user_ceiling": (
        "Waiting for its sender's other jobs: one person may hold {ceiling_mib} MiB "
        "of GPU memory at once."
    ),
    "target_ceiling": (
        "Waiting for other jobs of its target, which may hold {ceiling_mib} MiB "
        "of GPU memory at once."
    ),
    "bucket_full": "Waiting for its sender's other jobs: maxSimultaneousJobs is {most}.",
    "not_before": "Waiting until {until:moment}, as it asked.",
    "after": "Waiting for job {job} to end.",
    "cancelled": "Cancelled by {by}{cell:in_cell}.",
    "cell_error": "Failed{cell:in_cell}: {error}",
    "cell_error.input": (
        "Failed{cell:in_cell}: it asked for input, and a job has nobody to type it. "
        "Pass the value with -p NAME VALUE."
    ),
    "exit_code": "Ended with exit status {status}.{error:then}",
    "exit_code.signal": "Was ended by the signal {signal}.{error:then}",
    "kernel_died": "The kernel died{cell:in_cell} with exit status {status}.{error:then}",
    "kernel_died.signal": "The kernel died{cell:in_cell} of the signal {signal}.{error:then}",
    "timed_out": (
        "Stopped{cell:in_cell} at its time limit of {limit_s:span}. Ask for more with --time."
    ),
    "gpu_out_of_memory": (
        "Ran out of GPU memory{cell:in_cell}. Its slice is {slice_mib} MiB, of which "
        f"{{cap_mib}} MiB are for tensors. {_SMALLER}, or ask for more with --gpu-memory."
    ),
    "gpu_out_of_memory.whole": (
        f"Ran out of GPU memory{{cell:in_cell}} with a whole card to itself. {_SMALLER}."
    ),
    "gpu_out_of_memory.no_card": (
        "Reported a lack of GPU memory{cell:in_cell}, and was given no card. Leave out --cpu."
    ),
    "gpu_out_of_memory.crowded": (
        "Ran out of GPU memory{cell:in_cell} while inside its slice, because other programs "
        "had filled the card. This is not the job's fault: see `colloq-gpu cards`."
    ),
    "host_out_of_memory": (
        "Ran out of the machine's RAM (not GPU memory){cell:in_cell}. Load less data at once."
    ),
    "host_out_of_memory.limit": (
        "Ran out of its {ram_mib} MiB of RAM (not GPU memory){cell:in_cell}. "
        "Load less data at once, or raise cpuMemoryGb."
    ),
    "over_slice": (
        "Stopped{cell:in_cell}: it held {used_mib} MiB of GPU memory, and its slice is "
        f"{{slice_mib}} MiB. {_SMALLER}, or ask for more with --gpu-memory."
    ),
    "over_slice.other_card": (
        "Stopped{cell:in_cell}: it held {used_mib} MiB on card {card}, which was not given to it. "
        "Leave CUDA_VISIBLE_DEVICES as it is, and ask for the cards that the job needs."
    ),
    "slice_unreadable": (
        "Stopped{cell:in_cell}: for {blind_s:span} the driver could not say how much of a shared "
        "card it used. Ask for a whole card with --gpus 1, and tell the admin."
    ),
    "start_failed": "Could not start: {error}",
    "bad_image": "Its image could not be had. Check the name.{error:then}",
    "output_unsaved": "Ran to its end, but {path} could not be written: {error}.",
    "runner_died": (
        "The program that ran it was killed{cell:in_cell}, or the machine restarted. "
        "Send it again with `colloq-gpu resume`."
    ),
    "expired": "Had not started by its notAfter time, {not_after:moment}.",
    "no_room_now": "Is interactive, so it starts at once or not at all, and there was no room.",
    "card_lost": "Card {card} stopped answering.",
    "never_launched": "Its runner could not be started. See the service's log.",
}


class _Wording(Formatter):
    def __init__(self, now: float, moment: Callable[[float], str]) -> None:
        self._forms: dict[str, Callable[[Any], str]] = {
            "span": span,
            "moment": moment,
            "limit": lambda until: span(_limit_to_offer(until - now)),
            "in_cell": lambda cell: f" in cell {cell}" if cell else "",
            "then": lambda text: f" {text}" if text else "",
            "": str,
        }

    def format_field(self, value: Any, format_spec: str) -> str:
        return self._forms[format_spec](value)


def _limit_to_offer(left_s: float) -> float:
    # Whole minutes where there are some, so that the advice still holds once it is typed.
    return left_s // 60 * 60 if left_s >= 60 else left_s // 1


def words(reason: Reason, now: float, moment: Callable[[float], str]) -> str:
    """The sentence for `reason`. `moment` says a time in the reader's terms."""
    values = {"cell": None, "error": None, **reason.values}
    case = values.get("case")
    if f"{reason.code}.soon" in _TEMPLATES and reason.values["until"] - now < 1:
        case = "soon"
    template = _TEMPLATES[f"{reason.code}.{case}" if case else reason.code]
    return _Wording(now, moment).vformat(template, (), values)
