"""A job whose payload is a kernel. A helper, `drive.py`, feeds it cells and saves the notebook."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, SubprocessError
from typing import Any

from ..core.reasons import End, Reason, because
from . import verdicts, wire
from .children import Fork
from .contract import AttemptFolder, Spec, connection_file, draft_of, ready_file
from .drive import drive
from .job import Job
from .log import Tail

_SHUTDOWN_S = 10.0  # for a kernel that has finished to flush its files
_SAVE_S = 30.0
_WARMING_POLL_S = 0.05
_SERVICE = 1


class NotebookJob(Job):
    def __init__(self, spec: Spec, folder: AttemptFolder) -> None:
        super().__init__(spec, folder)
        self._key = os.urandom(16).hex()
        self._kernel: Popen[bytes] | None = None
        self._kernel_output = Tail()
        self._unread = b""
        self._reports: dict[str, Any] = {}
        self._has_said_up = False
        self._order = b""
        self._dismissed = False
        self._early_variables = spec.environment

    def stand_by(self) -> AttemptFolder | None:
        """Start the kernel, and wait for a grant. Returns its folder, if one comes.

        A sandbox holds nothing of anyone's, so its kernel starts in full. Any other waits at a gate
        before it reads its owner's start-up files.
        """
        self.children.listen(_SERVICE, self._on_order)
        gated = [] if self.enclosure else ["--gate"]
        self.take_up(replace(self.spec, argv=[*self.spec.argv, *gated], limit_s=inf), self.folder)
        with suppress(OSError, SubprocessError):  # a cold start will meet it again, and name it
            kernel = self._start_kernel(PIPE if gated else DEVNULL)

            def is_lost() -> bool:
                return bool(kernel.returncode is not None or self.stop_reason())

            def is_over() -> bool:
                return self._order.endswith(b"\n") or self._dismissed or is_lost()

            usual_s, self.children.poll_s = self.children.poll_s, _WARMING_POLL_S
            self.children.wait(lambda: is_over() or self._is_warm(), inf)
            self.children.poll_s = usual_s
            if self._is_warm():
                self._say_up()
            self.children.wait(is_over, inf)
            if self._order.endswith(b"\n") and not is_lost():
                return AttemptFolder(Path(json.loads(self._order)))
        return None

    def _on_order(self, data: bytes) -> None:
        self._order += data
        self._dismissed |= not data

    def _is_warm(self) -> bool:
        inside = self.enclosure and f"/proc/self/fd/{self.enclosure.kernel_folder}"
        return os.path.lexists(ready_file(inside or self.spec.scratch or ""))

    def _say_up(self) -> None:
        if not self._has_said_up:
            self._has_said_up = True
            with suppress(OSError):
                os.write(_SERVICE, b"\n")

    def _open_the_gate(self, kernel: Popen[bytes]) -> None:
        if kernel.stdin and not kernel.stdin.closed:
            late = dict(self.spec.environment.items() - self._early_variables.items())
            order = json.dumps({"folder": self.spec.folder, "variables": late})
            with suppress(BrokenPipeError), kernel.stdin:
                kernel.stdin.write(f"{order}\n".encode())

    def execute(self) -> Reason | None:
        kernel, output = self._kernel or self._start_kernel(DEVNULL), self._kernel_output
        self._open_the_gate(kernel)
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
                self.log.write(output.data)
                reason = self.why_exited(End.KERNEL_DIED, kernel, output)
                if self.enclosure and "cell" not in self._reports:  # no fault of the notebook's
                    broken = because(End.START_FAILED, error=verdicts.last_line(output.text))
                    reason = because(End.RUNNER_DIED) if self.enclosure.was_killed else broken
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

    def _start_helper(self) -> Fork:
        sockets = self.enclosure.kernel_folder if self.enclosure else None

        def work() -> None:
            if self.enclosure:
                self.enclosure.confine()
            drive(self.spec, self.folder, self._key, sockets)

        return self.children.fork(work, self._on_report, keeping=sockets)

    def _start_kernel(self, stdin: int) -> Popen[bytes]:
        assert self.spec.scratch
        connection = wire.connection(self.spec.scratch, self._key)
        if not self.enclosure:
            with self.spec.account.borrowed():
                os.mkdir(self.spec.scratch, 0o700)
                connection_file(self.spec.scratch).write_text(connection)
        self._kernel = self.start_payload(self._kernel_output, connection, stdin)
        return self._kernel

    def _on_report(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for report in map(json.loads, lines):
            self.log.write(report.pop("text", "").encode(errors="replace"))
            self._reports |= report
            if "cell" in report:
                self._say_up()
                with suppress(OSError):
                    self.folder.write_progress(report["cell"], report["cells"])

    def _let_helper_save(self, helper: Fork, reason: Reason | None) -> None:
        with suppress(BrokenPipeError), helper.stdin:
            helper.stdin.write(json.dumps(reason and reason.code).encode() + b"\n")
        self.children.wait(lambda: helper.returncode is not None, _SAVE_S)
        self.children.drain()
