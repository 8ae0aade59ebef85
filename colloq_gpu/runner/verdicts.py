"""Names why a job failed, from its error or its exit status."""

import re
import signal

from .. import _guard
from ..core.reasons import End, Reason, because

_MOST_ERROR_CHARS = 300
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_HOST_MEMORY = re.compile(
    r"^([\w.]*\.)?(_Array)?MemoryError\b|DefaultCPUAllocator: (can't allocate|not enough) memory",
    re.MULTILINE,
)
_TRACEBACK = "Traceback (most recent call last)"


def colourless(text: str) -> str:
    return _COLOURS.sub("", text)


def one_line(text: str) -> str:
    line = " ".join(colourless(text[: 20 * _MOST_ERROR_CHARS]).split())
    line = "".join(filter(str.isprintable, line))
    return line if len(line) <= _MOST_ERROR_CHARS else line[: _MOST_ERROR_CHARS - 1] + "…"


def last_line(output: str) -> str:
    line = output.strip().rpartition("\n")[2]
    return "" if line.strip().startswith("--existing ") else one_line(line)  # a kernel's greeting


def _out_of_memory(error: str) -> Reason | None:
    _guard.load()
    from _colloq_gpu_guard.oom import figures

    if (found := figures(error)) is not None:
        return Reason(End.GPU_OUT_OF_MEMORY, found)
    return because(End.HOST_OUT_OF_MEMORY) if _HOST_MEMORY.search(error) else None


def of_cell_error(name: str, value: str) -> Reason:
    if name == "StdinNotImplementedError":
        return because(End.CELL_ERROR, case="input")
    error = f"{name}: {value}" if value else name
    return _out_of_memory(error) or because(End.CELL_ERROR, error=one_line(error))


def of_exit(code: End, status: int, output: str, *, oom_killer_ran: bool) -> Reason:
    """`status` is negative for a signal. `output` is the last of what the process printed."""
    if oom_killer_ran and status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return because(End.HOST_OUT_OF_MEMORY)
    # Only the error that ended it counts, not one that it caught and printed on the way.
    ending = output[output.rfind(_TRACEBACK) :] if _TRACEBACK in output else output
    if reason := _out_of_memory("\n".join(ending.strip().splitlines()[-12:])):
        return reason
    if status >= 0:
        return because(code, status=status, error=last_line(output))
    name = next((s.name for s in signal.Signals if s == -status), str(-status))
    return because(code, case="signal", signal=name, error=last_line(output))
