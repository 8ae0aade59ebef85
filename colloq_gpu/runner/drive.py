"""Feeds a notebook's cells to its kernel, and saves the notebook however that ends.

This is the runner's helper: a fork of it that has given up root. It reports in lines of JSON.
Anything on its standard input, or the end of that, means that the kernel is gone: save what there
is.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.reasons import End, Reason, because
from ..formats.notebook import inject
from ..system.files import write_atomically
from . import document
from .contract import AttemptFolder, Spec, draft_of
from .execution import Execution, Failure
from .log import MOST_LOG_BYTES
from .verdicts import colourless, of_cell_error, one_line
from .wire import Interrupted, Wire

_LAST_WORDS_S = 0.1  # for output that was on its way when the kernel went
_SUBSCRIBE_S = 0.02


def _report(**news: Any) -> None:
    line = json.dumps(news).encode() + b"\n"
    # If the runner has died, the outputs are still worth saving.
    with suppress(BrokenPipeError), open(1, "wb", closefd=False) as runner:
        runner.write(line)


class _Drive:
    def __init__(self, spec: Spec, notebook: dict[str, Any], sockets: str, key: str) -> None:
        self._spec = spec
        self._notebook = notebook
        self._cells = len(notebook["cells"])
        self._added = inject(notebook, spec.parameters)
        self._address = sockets, key
        self._running: dict[str, Any] | None = None
        self._echoed = 0

    def _echo(self, text: str) -> None:
        if self._echoed <= MOST_LOG_BYTES:
            self._echoed += len(text)
            _report(text=text[: MOST_LOG_BYTES + 1])

    def run(self) -> None:
        wire = Wire(*self._address, interrupt=0, last_words_s=_LAST_WORDS_S)
        execution = Execution(wire, self._echo)
        with open(0, "rb") as runner:
            try:
                self._greet(wire)
                reason = self._run_cells(execution)
                _report(verdict=reason and reason.as_json())
                # On the control channel, ipykernel 7 can stall for ten seconds in a flush.
                wire.send("shutdown_request", {"restart": False})
            except Interrupted:
                if self._running:
                    why = json.loads(runner.readline() or '"runner_died"')
                    note = document.stream("stderr", f"[colloq-gpu: stopped: {why}]\n")
                    self._running["outputs"].append(note)
            finally:
                self._notebook["metadata"] |= execution.widgets.metadata()
                self._save()
            runner.read()  # leaving sooner could lose the kernel's order to shut down

    def _greet(self, wire: Wire) -> None:
        """Output published before our subscription has reached the kernel would be lost."""
        about, subscribed = None, False
        wire.send("kernel_info_request", {})
        while not (about and subscribed):
            if not (news := list(wire.receive(_SUBSCRIBE_S if about else None))) and about:
                wire.send("kernel_info_request", {})
            for is_reply, message in news:
                about = message.content if is_reply else about
                subscribed |= not is_reply
        self._notebook["metadata"]["language_info"] = about["language_info"]

    def _run_cells(self, execution: Execution) -> Reason | None:
        for index, cell in enumerate(self._notebook["cells"]):
            if cell["cell_type"] != "code":
                continue
            # Cells keep the numbers that they have in the sender's own file.
            shifted = self._added is not None and index >= self._added
            _report(cell=index + (not shifted), cells=self._cells)
            self._running = cell
            if not (failure := execution.run(cell)):
                continue
            if failure.name == "SystemExit" and failure.value in ("", "0", "None"):
                self._echo("[colloq-gpu: it called exit, so no later cell was run]\n")
                return None
            shown = [output for output in cell["outputs"] if output["output_type"] == "error"]
            lines = shown[-1]["traceback"] if shown else [": ".join(failure)]
            self._echo(colourless("\n".join(lines)) + "\n")
            return self._blame(failure)
        return None

    def _blame(self, failure: Failure) -> Reason:
        return of_cell_error(*failure)

    def _write(self, content: bytes) -> None:
        assert self._spec.output
        write_atomically(Path(self._spec.output), content, mode=None)

    def _save(self) -> None:
        try:
            self._write(document.dumps(self._notebook))
        except OSError as error:
            _report(unsaved=error.strerror)
        else:
            _report(saved=True)


class _SandboxDrive(_Drive):
    """For a notebook that is not trusted. It is made before root is given up."""

    def __init__(self, spec: Spec, notebook: dict[str, Any], sockets: int, key: str) -> None:
        # Tags can skip a cell or forgive its error.
        for cell in notebook["cells"]:
            cell["metadata"] = {}
        notebook["metadata"] = {k: v for k, v in notebook["metadata"].items() if k == "kernelspec"}
        super().__init__(spec, notebook, f"/proc/self/fd/{sockets}", key)
        self._sockets = sockets
        draft = draft_of(spec.output) if spec.output else os.devnull
        self._draft = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)

    def _run_cells(self, execution: Execution) -> Reason | None:
        # From here on a socket could be swapped for a link to any other, so none is opened again.
        os.dup2(os.open(os.devnull, os.O_RDONLY), self._sockets)
        try:
            return super()._run_cells(execution)
        except Interrupted:
            raise
        except Exception:  # its kernel can send anything, and that is no fault of the machine's
            return because(End.CELL_ERROR, error="The kernel sent a message that cannot be read")

    def _blame(self, failure: Failure) -> Reason:
        return super()._blame(failure).adding(kind=one_line(failure.name))

    def _write(self, content: bytes) -> None:
        with open(self._draft, "wb") as file:
            file.write(content)


def drive(spec: Spec, folder: AttemptFolder, key: str, sockets: int | None) -> None:
    """`sockets` is the descriptor of a sandbox's folder for them."""
    assert spec.scratch
    notebook = json.loads(folder.notebook.read_bytes())
    if sockets is None:
        made = _Drive(spec, notebook, spec.scratch, key)
    else:
        made = _SandboxDrive(spec, notebook, sockets, key)
    (spec.sandbox or spec).account.become()
    made.run()
