"""Runs what may hang, as any call into a driver may, and gives up on it in time."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

ANSWER = "colloq-gpu doctor: "  # before a program's JSON, since libraries print too


def answers_in(output: str) -> dict[str, Any]:
    """All that a program has reported, the later over the earlier."""
    found: dict[str, Any] = {}
    for line in output.splitlines():
        if ANSWER in line:
            with suppress(ValueError):  # it was stopped in mid-line
                found |= json.loads(line.partition(ANSWER)[2])
    return found


def last_words(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip() and ANSWER not in line]
    return lines[-1][:300] if lines else "it printed nothing"


class Child:
    def __init__(self, argv: Sequence[str], environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd="/",
            text=True,
            errors="replace",
            process_group=0,
        )
        self.ended = False
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def tell(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            print(line, file=self.process.stdin, flush=True)

    def lines(self, seconds: float) -> Iterator[str]:
        """Until it ends or the time is up."""
        give_up = time.monotonic() + seconds
        with suppress(Empty):
            while not self.ended and (left := give_up - time.monotonic()) > 0:
                if (line := self._lines.get(timeout=left)) is None:
                    self.ended = True
                else:
                    yield line


@contextmanager
def running(argv: Sequence[str], environment: Mapping[str, str]) -> Iterator[Child]:
    child = Child(argv, environment)
    try:
        yield child
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # inside a hung driver it may not die at all
            child.process.wait(1)
