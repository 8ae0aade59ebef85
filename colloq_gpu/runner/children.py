"""The runner's children: their output, their ends, and the end of all that they leave behind."""

import gc
import os
import selectors
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, BinaryIO, NoReturn

from ..system.processes import Tree

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass
class Fork:
    pid: int
    stdin: BinaryIO
    returncode: int | None = None


Child = Popen[bytes] | Fork


class Children:
    """One thread, one loop. Signals only wake it."""

    def __init__(self) -> None:
        self.told_to_stop = False
        self.poll_s = 2.0  # for what no signal and no output tells of
        self._started: dict[int, Child] = {}
        self._selector = selectors.DefaultSelector()
        wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._selector.register(wake, selectors.EVENT_READ, lambda _: None)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Handlers, unlike "ignore", are not inherited: the job starts with the defaults.
        for number in _STOPS:
            signal.signal(number, self._on_stop)

    def _on_stop(self, *_: object) -> None:
        self.told_to_stop = True

    def start(
        self, argv: list[str], on_output: Callable[[bytes], None], **options: Any
    ) -> Popen[bytes]:
        child: Popen[bytes] = Popen(
            argv, stdout=PIPE, bufsize=0, start_new_session=True, **{"stdin": DEVNULL, **options}
        )
        assert child.stdout
        self._started[child.pid] = child
        self._selector.register(child.stdout, selectors.EVENT_READ, on_output)
        return child

    def fork(
        self, work: Callable[[], None], on_output: Callable[[bytes], None], keeping: int | None
    ) -> Fork:
        """As `start`, less the start of a Python. Of our descriptors, only `keeping` stays open."""
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            _be_a_fork(work, its_input, its_output, keeping)
        os.close(its_input)
        os.close(its_output)
        child = self._started[pid] = Fork(pid, open(to_it, "wb", buffering=0))  # noqa: SIM115
        self.listen(from_it, on_output)
        return child

    def listen(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        """The last call has no data, and means the end."""
        self._selector.register(descriptor, selectors.EVENT_READ, on_data)

    def wait(self, until: Callable[[], object], seconds: float) -> bool:
        """Pass output on and note exits until `until()` holds. False if the time ran out first."""
        deadline = time.monotonic() + seconds
        while True:
            self._reap()
            if until():
                return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._read(min(left, self.poll_s))

    def _read(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            data = b""
            with suppress(ConnectionResetError):
                data = os.read(key.fd, 1 << 16)
            key.data(data)
            if not data:
                self._selector.unregister(key.fileobj)
        return bool(ready)

    def drain(self) -> None:
        """Read what is in the pipes now. It is bounded, as a writer may be out of our reach."""
        for _ in range(64):
            if not self._read(0):
                return

    def _reap(self) -> bool:
        """Collect those that have ended, orphans too. Returns whether any child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._started.pop(ended[0], None):
                    child.returncode = os.waitstatus_to_exitcode(ended[1])
            return True
        return False

    def signal_all(self, number: int, sparing: Child | None = None) -> bool:
        """Signal every descendant. Returns whether there was any."""
        if not self._reap():
            return False
        spared = sparing.pid if sparing and sparing.returncode is None else None
        found = [process for process in Tree().below([os.getpid()]) if process.pid != spared]
        for process in found:
            process.signal(number)
        return bool(found)

    def end_all(self, sparing: Child | None = None) -> None:
        """Returns only when they are gone: until then their GPU memory is not free."""
        while self.signal_all(signal.SIGKILL, sparing):
            self._read(0.01)
        self._reap()
        self.drain()


def _be_a_fork(work: Callable[[], None], stdin: int, stdout: int, keeping: int | None) -> NoReturn:
    try:
        gc.freeze()  # a file of the parent's, if it were collected, would close a number in new use
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in _STOPS:  # Slurm signals all of a job, and the fork must stay to save
            signal.signal(number, signal.SIG_IGN)
        os.setsid()
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
        os.closerange(3, keeping or 3)
        os.closerange((keeping or 2) + 1, os.sysconf("SC_OPEN_MAX"))
        work()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)
