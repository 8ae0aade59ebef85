"""Runs one job to its end, holds it to its time limit, and leaves no process behind.

Under a shared service the runner stays root, out of the job's reach. The job, and the program that
drives a notebook's kernel, run as the job's sender.
"""

import os
import signal
import time
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen, SubprocessError

from ..core.reasons import End, Reason, because
from ..system.processes import oom_kills
from . import verdicts
from .children import Children, Fork
from .container import Engine
from .contract import AttemptFolder, Spec
from .enclosure import WEIGH_S, Enclosure
from .log import Log, Tail

GRACE_S = 3.0  # between SIGTERM and SIGKILL
_NO_GRACE = (End.OVER_SLICE, End.SLICE_UNREADABLE, End.HOST_OUT_OF_MEMORY)


class Job:
    def __init__(self, spec: Spec, folder: AttemptFolder) -> None:
        self.children = Children()
        self.log = Log([])
        self.engine = Engine(spec, folder, self.children) if spec.container else None
        self.enclosure = Enclosure(spec, self.children) if spec.sandbox else None
        if self.enclosure and self.enclosure.is_weighed:
            self.children.poll_s = WEIGH_S
        self.helper: Fork | None = None  # ours, so it is spared when the job is ended
        os.umask(spec.umask)
        self.take_up(spec, folder)

    def take_up(self, spec: Spec, folder: AttemptFolder) -> None:
        """The time limit runs from here."""
        self.spec = spec
        self.folder = folder
        self._deadline = time.monotonic() + spec.limit_s - spec.waited_s
        self._oom_kills = oom_kills()

    def run(self) -> Reason | None:
        reason = self._run_to_its_end()
        return self.enclosure.conclude(reason, self.folder.kept) if self.enclosure else reason

    def _run_to_its_end(self) -> Reason | None:
        try:
            self.log = Log(self.open_logs())
            unready = self.engine and self.engine.prepare(self.stop_reason, self.log)
            return unready or self.stop_reason() or self.execute()
        except OSError as error:
            if self.enclosure and (stopped := self.stop_reason()):  # while it was starting
                return stopped
            if self.enclosure and self.enclosure.was_killed:
                return because(End.RUNNER_DIED)
            subject = f"{error.filename}: " if error.filename else ""
            return because(End.START_FAILED, error=f"{subject}{error.strerror or error}.")
        except SubprocessError:
            return because(End.START_FAILED, error=f"{self.spec.folder} cannot be entered.")
        finally:
            self.helper = None
            self.end_processes()
            self.log.close()

    def open_logs(self) -> list[int]:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK
        logs = [os.open(self.folder.log, flags, 0o600)]
        if not self.spec.account.is_ours:
            os.fchown(logs[0], self.spec.account.uid, self.spec.account.gid)
        if self.spec.output:
            with self.spec.account.borrowed():
                Path(self.spec.output).parent.mkdir(parents=True, exist_ok=True)
                if not self.spec.is_notebook:
                    logs.append(os.open(self.spec.output, flags | os.O_TRUNC, 0o666))
        return logs

    def execute(self) -> Reason | None:
        command = self.start_payload(self.log)
        if stopped := self.wait_for(command):
            return stopped
        self.end_processes()
        if command.returncode == 0:
            return None
        return self.why_exited(End.EXIT_CODE, command, self.log.tail)

    def start_payload(
        self, output: Log | Tail, connection: str | None = None, stdin: int = DEVNULL
    ) -> Popen[bytes]:
        spec = self.spec
        if self.enclosure:
            return self.enclosure.start(output, connection, self.stop_reason)
        if self.engine:  # the engine's client is ours; the container drops to the sender's uid
            return self.children.start(spec.argv, output.write, stderr=STDOUT)

        def enter() -> None:
            # Popen's `cwd` is entered before root is dropped, so past the sender's permissions.
            spec.account.become()
            os.chdir(spec.folder)

        how = {"cwd": spec.folder} if spec.account.is_ours else {"preexec_fn": enter}
        return self.children.start(
            spec.argv, output.write, stdin=stdin, stderr=STDOUT, env=spec.environment, **how
        )

    def stop_reason(self) -> Reason | None:
        if asked := self.folder.read_stop():
            return asked
        if time.monotonic() >= self._deadline:
            return because(End.TIMED_OUT, limit_s=self.spec.limit_s)
        if self.enclosure and (breach := self.enclosure.breach()):
            return breach
        return because(End.RUNNER_DIED) if self.children.told_to_stop else None

    def has_finished(self) -> bool:
        return False

    def wait_for(self, payload: Popen[bytes]) -> Reason | None:
        """Wait for the job's own end. If it must be stopped first, stop it and say why."""

        def over() -> bool:
            return payload.returncode is not None or self.has_finished()

        self.children.wait(lambda: over() or self.stop_reason(), self._deadline - time.monotonic())
        reason = self.folder.read_stop() if over() else self.stop_reason()
        if reason and reason.code not in _NO_GRACE:
            self.children.signal_all(signal.SIGTERM, self.helper)
            self.children.wait(lambda: payload.returncode is not None, GRACE_S)
        return reason

    def end_processes(self) -> None:
        self.children.end_all(self.helper)
        if self.engine:
            self.engine.remove()

    def why_exited(self, code: End, payload: Popen[bytes], output: Tail) -> Reason:
        oom = oom_kills() > self._oom_kills
        status = payload.returncode
        if self.enclosure and 128 < status < 128 + signal.NSIG:  # how a sandbox passes on a signal
            status = 128 - status
        reason = verdicts.of_exit(code, status, output.text, oom_killer_ran=oom)
        if self.enclosure and reason.code is not End.HOST_OUT_OF_MEMORY:
            return reason  # it has passed the gate, so no status of its is the engine's
        return self.engine.refine(reason, output.text) if self.engine else reason
