"""Runs one job to its end, holds it to its time limit, and leaves no process behind.

Under a shared service the runner stays root, out of the job's reach. The job, and the program that
drives a notebook's kernel, run as the job's sender.
"""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen, SubprocessError
from typing import Any

from ..core.reasons import End, Reason, because
from ..system.processes import oom_kills, our_program
from . import verdicts
from .children import Children
from .container import Engine
from .contract import AttemptFolder, Spec, connection_file, draft_of
from .enclosure import Enclosure
from .log import Log, Tail

GRACE_S = 3.0  # between SIGTERM and SIGKILL
_SHUTDOWN_S = 10.0  # for a kernel that has finished to flush its files
_SAVE_S = 30.0
_NO_GRACE = (End.OVER_SLICE, End.SLICE_UNREADABLE, End.HOST_OUT_OF_MEMORY)


def run(spec: Spec, folder: AttemptFolder) -> Reason | None:
    return (_NotebookJob if spec.is_notebook else _Job)(spec, folder).run()


class _Job:
    def __init__(self, spec: Spec, folder: AttemptFolder) -> None:
        self.spec = spec
        self.folder = folder
        self.children = Children()
        self.log = Log([])
        self.engine = Engine(spec, folder, self.children) if spec.container else None
        self.enclosure = Enclosure(spec, folder, self.children) if spec.sandbox else None
        self.helper: Popen[bytes] | None = None  # ours, so it is spared when the job is ended
        self._deadline = time.monotonic() + spec.limit_s
        self._oom_kills = oom_kills()

    def run(self) -> Reason | None:
        reason = self._run_to_its_end()
        return self.enclosure.conclude(reason) if self.enclosure else reason

    def _run_to_its_end(self) -> Reason | None:
        os.umask(self.spec.umask)
        try:
            self.log = Log(self.open_logs())
            unready = self.engine and self.engine.prepare(self.stop_reason, self.log)
            return unready or self.stop_reason() or self.execute()
        except OSError as error:
            if self.enclosure and (stopped := self.stop_reason()):  # while it was starting
                return stopped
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

    def start_payload(self, output: Log | Tail, connection: str | None = None) -> Popen[bytes]:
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
            spec.argv, output.write, stderr=STDOUT, env=spec.environment, **how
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


class _NotebookJob(_Job):
    """The kernel is the payload. A helper, `drive.py`, feeds it cells and saves the notebook."""

    def __init__(self, spec: Spec, folder: AttemptFolder) -> None:
        super().__init__(spec, folder)
        self._unread = b""
        self._reports: dict[str, Any] = {}

    def execute(self) -> Reason | None:
        kernel_output = Tail()
        kernel = self._start_kernel(kernel_output)
        helper = self.helper = self._start_helper()
        reason = self.wait_for(kernel)
        if not reason:
            self.children.drain()
            if "verdict" in self._reports:
                self.children.wait(lambda: kernel.returncode is not None, _SHUTDOWN_S)
                reason = self._reports["verdict"] and Reason.from_json(self._reports["verdict"])
            elif kernel.returncode is None:
                reason = because(End.RUNNER_DIED)
            else:
                self.log.write(kernel_output.data)
                reason = self.why_exited(End.KERNEL_DIED, kernel, kernel_output)
                if self.enclosure and "cell" not in self._reports:  # the environment's fault
                    reason = because(End.START_FAILED, error=verdicts.last_line(kernel_output.text))
        self.end_processes()
        self._let_helper_save(helper, reason)
        if self.enclosure and self.spec.output and "saved" in self._reports:
            draft_of(self.spec.output).replace(self.spec.output)
        if reason:
            return reason.adding(cell=self._reports.get("cell"))
        if "saved" not in self._reports:
            error = self._reports.get("unsaved", "saving it did not finish")
            return because(End.OUTPUT_UNSAVED, path=self.spec.output, error=error)
        return None

    def has_finished(self) -> bool:
        return "verdict" in self._reports or bool(
            self.helper and self.helper.returncode is not None
        )

    def _start_helper(self) -> Popen[bytes]:
        argv = our_program("runner.drive", str(self.folder.path))
        options: dict[str, Any] = {}
        if self.enclosure:
            argv.append(str(sockets := self.enclosure.kernel_folder))
            options = {"pass_fds": [sockets], "preexec_fn": self.enclosure.confine}
        return self.children.start(argv, self._on_report, stdin=PIPE, **options)

    def _start_kernel(self, output: Tail) -> Popen[bytes]:
        """Unix sockets in a private folder: no port to collide on, and none for others to try."""
        assert self.spec.scratch
        channels = ("shell", "iopub", "stdin", "control", "hb")
        connection = {
            "transport": "ipc",
            "ip": f"{self.spec.scratch}/k",
            "key": os.urandom(16).hex(),
            "signature_scheme": "hmac-sha256",
            **{f"{channel}_port": number for number, channel in enumerate(channels, 1)},
        }
        if not self.enclosure:
            with self.spec.account.borrowed():
                os.mkdir(self.spec.scratch, 0o700)
                connection_file(self.spec.scratch).write_text(json.dumps(connection))
        return self.start_payload(output, json.dumps(connection))

    def _on_report(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for report in map(json.loads, lines):
            self.log.write(report.pop("text", "").encode(errors="replace"))
            self._reports |= report
            if "cell" in report:
                with suppress(OSError):
                    self.folder.write_progress(report["cell"], report["cells"])

    def _let_helper_save(self, helper: Popen[bytes], reason: Reason | None) -> None:
        assert helper.stdin
        with suppress(BrokenPipeError), helper.stdin:
            helper.stdin.write(json.dumps(reason and reason.code).encode() + b"\n")
        self.children.wait(lambda: helper.returncode is not None, _SAVE_S)
        self.children.drain()
