"""A runner on this machine. It is detached, so a new service adopts it by its folder alone."""

import os
import signal
import time
from contextlib import suppress
from subprocess import DEVNULL, Popen

from ..core.reasons import End, Reason, because
from ..runner import cgroups
from ..runner.container import removal
from ..runner.contract import AttemptFolder, Result, Spec, discard_surroundings
from ..system.family import Family
from ..system.files import is_locked, try_lock
from ..system.processes import Process, end_with_parent, our_program

# Longer than all that a runner waits for while it stops a job and saves its notebook.
_PATIENCE_S = 90
_REMOVALS = 3  # Podman's first can fail when the container's monitor has been killed


class LocalRun:
    def __init__(self, folder: AttemptFolder, mark: str, uid: int) -> None:
        self.folder = folder
        self.family = Family(folder.read_runner(), mark, uid, self._container_id)
        self._child: Popen[bytes] | None = None
        self._removal: Popen[bytes] | None = None
        self._removals = 0
        self._stop = folder.read_stop()
        self._stopped_at = time.monotonic()

    def launch(
        self, spec: Spec, *, tied: bool = False, line: int = DEVNULL, spare: bool = False
    ) -> int:
        """Returns the runner's pid. One that is `tied` stops its job when this process ends.

        On the socket `line` it says when its kernel is up, and a `spare` one hears of its grant.

        The lock is taken first, so the folder is never seen idle.
        """
        self.folder.write_spec(spec)
        lock = try_lock(self.folder.lock)
        assert lock is not None
        try:
            self._child = Popen(
                our_program("runner", str(self.folder.path), *["--spare"] * spare),
                stdin=lock,
                stdout=line,
                cwd="/",
                start_new_session=True,
                preexec_fn=end_with_parent if tied else None,
            )
        finally:
            os.close(lock)
        self.family.runner = Process.of(self._child.pid)
        return self._child.pid

    def move(self, folder: AttemptFolder) -> None:
        """Make a spare runner's folder an attempt's. Its lock and its mounts go with it."""
        self.folder.path.rename(folder.path)
        self.folder = folder

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def has_exited(self) -> bool:
        return self._child.poll() is not None if self._child else not is_locked(self.folder.lock)

    def stop(self, reason: Reason) -> None:
        """The first reason stands, but a cancel wins over one that would put the job back."""
        if self._stop and not (reason.code is End.CANCELLED and self._stop.code is End.CARD_LOST):
            return
        self._stop, self._stopped_at = reason, time.monotonic()
        with suppress(OSError):  # on a full disk the signal must do
            self.folder.write_stop(reason)
        # Until it has written its name it has no handlers, and it will read the file anyway.
        if runner := self.folder.read_runner():
            runner.signal(signal.SIGTERM)
            runner.signal(signal.SIGCONT)

    def poll(self) -> Result | None:
        """How it ended, once the runner and every process of the job are gone."""
        self.family.runner = self.family.runner or self.folder.read_runner()
        if not self.has_exited:
            overdue = self._stop and time.monotonic() - self._stopped_at > _PATIENCE_S
            if overdue and self.family.runner:
                self.family.runner.signal(signal.SIGKILL)
            return None
        left = self.family.members()
        result, spec = self.folder.read_result(), self.folder.read_spec()
        if spec and spec.sandbox:  # its helper, and a sandbox that was half made, have no mark
            left.update(
                filter(None, map(Process.of, cgroups.members(spec.sandbox.cgroups.values())))
            )
        for process in left:
            process.signal(signal.SIGKILL)
        if left or (spec and not result and not self._container_is_gone(spec)):
            return None
        if spec and not discard_surroundings(spec):
            return None
        self.folder.discard_inputs()
        return self._explained(result or Result(self._why_no_result(), time.time()))

    def _why_no_result(self) -> Reason:
        if self.folder.read_runner():
            return because(End.RUNNER_DIED)
        return because(End.NEVER_LAUNCHED)

    def _explained(self, result: Result) -> Result:
        if result.reason is None:
            return result
        cell = result.reason.values.get("cell") or self.folder.read_progress().get("cell")
        return result._replace(reason=(self._stop or result.reason).adding(cell=cell))

    def _container_id(self) -> str | None:
        try:
            return self.folder.container_id.read_text().strip()
        except OSError:
            return None

    def _container_is_gone(self, spec: Spec) -> bool:
        if not spec.container:
            return True
        if not self._removal or (self._removal.poll() and self._removals < _REMOVALS):
            self._removals += 1
            try:
                self._removal = Popen(removal(spec.container), stdout=DEVNULL, stderr=DEVNULL)
            except OSError:
                return True
        return self._removal.returncode is not None
