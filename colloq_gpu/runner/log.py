"""A job's log, which has a limit, and the last of what a process said."""

import os
from contextlib import suppress

MOST_LOG_BYTES = 16 << 20
_TAIL_BYTES = 16 << 10


class Tail:
    def __init__(self) -> None:
        self.data = b""

    def write(self, data: bytes) -> None:
        self.data = (self.data + data)[-_TAIL_BYTES:]

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Log:
    """Keeps the beginning as it comes, and the end when it is closed."""

    def __init__(self, descriptors: list[int]) -> None:
        self.tail = Tail()
        self._descriptors = descriptors
        self._size = 0

    def write(self, data: bytes) -> None:
        self.tail.write(data)
        room = MOST_LOG_BYTES - self._size
        self._size += len(data)
        if room >= 0:
            self._put(data[:room])
            if len(data) > room:
                self._put(b"\n[colloq-gpu: the log is cut at %d MiB]\n" % (MOST_LOG_BYTES >> 20))

    def close(self) -> None:
        if (cut := self._size - MOST_LOG_BYTES) > 0:
            self._put(b"[colloq-gpu: its end follows]\n" + self.tail.data[-cut:])

    def _put(self, data: bytes) -> None:
        for descriptor in self._descriptors:
            with suppress(OSError):  # a full disk loses the log, not the job
                os.write(descriptor, data)
