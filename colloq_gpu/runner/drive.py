"""Feeds a notebook's cells to its kernel, and saves the notebook however that ends.

It reports to the runner in lines of JSON. Anything on its standard input, or the end of that,
means that the kernel is gone: save what there is.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

import nbformat
import zmq
import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient
from nbclient.exceptions import CellExecutionError

from ..core.reasons import End, Reason, because
from ..formats.notebook import inject
from ..system.files import write_atomically
from .contract import AttemptFolder, Spec, connection_file, draft_of
from .execution import Execution, stream
from .log import MOST_LOG_BYTES
from .verdicts import colourless, of_cell_error, one_line

_LAST_WORDS_S = 0.1  # for output that was on its way when the kernel went


def _report(**news: Any) -> None:
    with suppress(BrokenPipeError):  # the runner has died, and the outputs are still worth saving
        sys.stdout.buffer.write(json.dumps(news).encode() + b"\n")
        sys.stdout.buffer.flush()


class _Drive:
    def __init__(self, spec: Spec, stored: dict[str, Any]) -> None:
        self._spec = spec
        self._cells = len(stored["cells"])
        self._added = inject(stored, spec.parameters)
        self._notebook = nbformat.from_dict(stored)  # type: ignore[no-untyped-call]
        self._execution = Execution(self._notebook, self._echo)
        self._running: Any = None
        self._echoed = 0

    def _echo(self, text: str) -> None:
        if self._echoed <= MOST_LOG_BYTES:
            self._echoed += len(text)
            _report(text=text[: MOST_LOG_BYTES + 1])

    async def run(self) -> None:
        told = asyncio.Event()
        asyncio.get_running_loop().add_reader(0, told.set)
        executing = asyncio.create_task(self._execute())
        await asyncio.wait(
            [executing, asyncio.create_task(told.wait())], return_when=asyncio.FIRST_COMPLETED
        )
        asyncio.get_running_loop().remove_reader(0)
        if not executing.done():
            await asyncio.wait([executing], timeout=_LAST_WORDS_S)
        try:
            if executing.done():
                executing.result()
            elif self._running is not None:
                why = json.loads(sys.stdin.readline() or '"runner_died"')
                self._running.outputs.append(stream("stderr", f"[colloq-gpu: stopped: {why}]\n"))
        finally:
            self._save()
        sys.stdin.read()  # leaving sooner could lose the kernel's order to shut down
        os._exit(0)

    async def _execute(self) -> None:
        kernel = self._execution.kc = await self._connect()
        reason = await self._run_cells()
        _report(verdict=reason and reason.as_json())
        # On the control channel, ipykernel 7 can stall for ten seconds in a flush of its own.
        kernel.shell_channel.send(kernel.session.msg("shutdown_request", {"restart": False}))

    def _address(self, kernel: AsyncKernelClient) -> None:
        assert self._spec.scratch
        kernel.load_connection_file(str(connection_file(self._spec.scratch)))

    async def _connect(self) -> AsyncKernelClient:
        context = zmq.asyncio.Context()
        context.setsockopt(zmq.RECONNECT_IVL, 10)
        context.setsockopt(zmq.RCVHWM, 50_000)
        kernel = AsyncKernelClient(context=context)
        self._address(kernel)
        kernel.start_channels(hb=False, stdin=False)
        # Output published before our subscription has reached the kernel would be lost.
        while True:
            reply = await kernel.kernel_info(reply=True)
            with suppress(Empty):
                await kernel.get_iopub_msg(timeout=0.1)
                break
        self._notebook.metadata["language_info"] = reply["content"]["language_info"]
        return kernel

    async def _run_cells(self) -> Reason | None:
        execution = self._execution
        for index, cell in enumerate(self._notebook.cells):
            if cell.cell_type != "code":
                continue
            # Cells keep the numbers that they have in the sender's own file.
            shifted = self._added is not None and index >= self._added
            _report(cell=index + (not shifted), cells=self._cells)
            self._running = cell
            try:
                await execution.async_execute_cell(cell, index, execution.code_cells_executed + 1)
            except CellExecutionError as error:
                if error.ename == "SystemExit" and error.evalue in ("", "0", "None"):
                    self._echo("[colloq-gpu: it called exit, so no later cell was run]\n")
                    return None
                shown = [output for output in cell.outputs if output.output_type == "error"]
                lines = shown[-1].traceback if shown else [f"{error.ename}: {error.evalue}"]
                self._echo(colourless("\n".join(lines)) + "\n")
                return self._blame(error)
            finally:
                execution.close_cell()
        return None

    def _blame(self, error: CellExecutionError) -> Reason:
        return of_cell_error(error.ename, error.evalue)

    def _write(self, content: bytes) -> None:
        assert self._spec.output
        write_atomically(Path(self._spec.output), content, mode=None)

    def _save(self) -> None:
        self._execution.close_cell()
        self._execution.set_widgets_metadata()
        text = nbformat.v4.writes(self._notebook) + "\n"  # type: ignore[no-untyped-call]
        try:
            self._write(text.encode(errors="replace"))
        except OSError as error:
            _report(unsaved=error.strerror)
        else:
            _report(saved=True)


class _SandboxDrive(_Drive):
    """For a notebook that is not trusted. It is made before root is given up."""

    def __init__(self, spec: Spec, stored: dict[str, Any], sockets: int) -> None:
        # nbclient obeys tags that skip a cell or forgive its error.
        for cell in stored["cells"]:
            cell["metadata"] = {}
        stored["metadata"] = {k: v for k, v in stored["metadata"].items() if k == "kernelspec"}
        super().__init__(spec, stored)
        self._sockets = sockets
        draft = draft_of(spec.output) if spec.output else os.devnull
        self._draft = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        # This loads nbformat's schema, which the run's uid may not be able to reach.
        nbformat.v4.new_output("stream")  # type: ignore[no-untyped-call]

    def _address(self, kernel: AsyncKernelClient) -> None:
        folder = f"/proc/self/fd/{self._sockets}"
        kernel.load_connection_file(str(connection_file(folder)))
        kernel.ip = f"{folder}/k"

    async def _run_cells(self) -> Reason | None:
        # From here on a socket could be swapped for a link to any other, so none is opened again.
        os.dup2(os.open(os.devnull, os.O_RDONLY), self._sockets)
        try:
            return await super()._run_cells()
        except Exception:  # its kernel can send anything, and that is no fault of the machine's
            return because(End.CELL_ERROR, error="The kernel sent a message that cannot be read")

    def _blame(self, error: CellExecutionError) -> Reason:
        return super()._blame(error).adding(kind=one_line(error.ename))

    def _write(self, content: bytes) -> None:
        with open(self._draft, "wb") as file:
            file.write(content)


def main(folder: AttemptFolder) -> None:
    spec = folder.read_spec()
    assert spec
    stored = json.loads(folder.notebook.read_bytes())
    drive = _SandboxDrive(spec, stored, int(sys.argv[2])) if spec.sandbox else _Drive(spec, stored)
    (spec.sandbox or spec).account.become()
    asyncio.run(drive.run())


if __name__ == "__main__":
    main(AttemptFolder(Path(sys.argv[1])))
