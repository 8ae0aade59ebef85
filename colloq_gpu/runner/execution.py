"""Runs cells as nbclient does, but fit for other people's notebooks: redraws collapse and output
has limits."""

import json
import time
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from .document import OUTPUT_KINDS, Output, output_of, stream
from .outputs import MOST_CELL_CHARS, Screen
from .widgets import Widgets
from .wire import Message, Wire

MOST_NOTEBOOK_CHARS = 32 << 20
_MOST_ERROR_CHARS = 64 << 10
_CUT_NOTE = "[colloq-gpu: output cut here; the notebook has reached its limit of 32 MiB]\n"
_FLOOD_S = 60  # a flood of output can take long to read after the cell itself has finished

Cell = dict[str, Any]


class Failure(NamedTuple):
    name: str
    value: str


def _size(content: object) -> int:
    return len(json.dumps(content))


class Execution:
    def __init__(self, wire: Wire, echo: Callable[[str], None]) -> None:
        self._wire = wire
        self._echo = echo
        self.widgets = Widgets(wire.send)
        self._executed = 0
        self._displays: dict[str, list[Output]] = {}  # those that can be updated, by their id
        self._cell_displays: list[tuple[str, Output]] = []
        self._clears_next = False
        self._earlier_chars = 0
        self._cell_chars = 0
        self._text_chars = 0
        self._screens: list[tuple[Output, Screen]] = []
        self._noted_cut = False

    def run(self, cell: Cell) -> Failure | None:
        """Fills in the cell's outputs, also when the wire is interrupted."""
        tags = cell["metadata"].get("tags", ())
        if not cell["source"].strip() or "skip-execution" in tags:
            return None
        may_fail = "raises-exception" in tags
        request = {"code": cell["source"], "silent": False, "store_history": True}
        request |= {"user_expressions": {}, "allow_stdin": False, "stop_on_error": not may_fail}
        self._executed += 1
        self._clears_next = False
        cell["outputs"], cell["metadata"]["execution"] = [], {}
        cell["execution_count"] = self._executed
        try:
            reply = self._follow(cell, self._wire.send("execute_request", request))
        finally:
            self._close_cell()
        if reply["status"] != "error" or may_fail:
            return None
        return Failure(str(reply.get("ename", "<Error>")), str(reply.get("evalue", "")))

    def _follow(self, cell: Cell, request: str) -> dict[str, Any]:
        times = cell["metadata"]["execution"]
        reply, give_up_at = None, inf
        while reply is None or ("iopub.status.idle" not in times and time.monotonic() < give_up_at):
            for is_reply, message in self._wire.receive(None if reply is None else 1):
                if message.answers != request:
                    continue
                date = str(message.header.get("date"))
                if is_reply:
                    reply, give_up_at = message.content, time.monotonic() + _FLOOD_S
                    times["shell.execute_reply"] = date
                elif message.kind == "execute_input":
                    times["iopub.execute_input"] = date
                elif message.kind != "status":
                    self._hear(cell["outputs"], message)
                elif (state := message.content["execution_state"]) in ("busy", "idle"):
                    times[f"iopub.status.{state}"] = date
        return reply

    def _hear(self, outs: list[Output], message: Message) -> None:
        display_id = (message.content.get("transient") or {}).get("display_id")
        if display_id in self._displays:
            self._update(display_id, message)
        if message.kind == "clear_output":
            if catcher := self.widgets.catcher(message):
                catcher.clear(message)
            elif message.content.get("wait"):
                self._clears_next = True
            else:
                self._clear(outs)
        elif message.kind.startswith("comm"):
            self._hear_widget(message)
        elif message.kind in OUTPUT_KINDS:
            self._output(outs, message, display_id)

    def _close_cell(self) -> None:
        for output, screen in self._screens:
            output["text"] = screen.text
        self._earlier_chars += self._cell_chars
        self._forget_cell()

    def _forget_cell(self) -> None:
        self._cell_chars = self._text_chars = 0
        self._screens, self._cell_displays = [], []
        self._noted_cut = False

    def _clear(self, outs: list[Output]) -> None:
        for display_id, gone in self._cell_displays:
            rest = [output for output in self._displays.pop(display_id, ()) if output is not gone]
            self._displays |= {display_id: rest} if rest else {}
        outs.clear()
        self._clears_next = False
        self._forget_cell()

    @property
    def _room(self) -> int:
        return MOST_NOTEBOOK_CHARS - self._earlier_chars - self._cell_chars

    def _output(self, outs: list[Output], message: Message, display_id: str | None) -> None:
        output, catcher = output_of(message), self.widgets.catcher(message)
        if self._clears_next and not catcher:
            self._clear(outs)
        if message.kind == "stream":
            self._echo(output["text"])
            if not catcher:
                self._print(outs, output["name"], output["text"])
                return
        if is_error := message.kind == "error":
            output["evalue"] = output["evalue"][:_MOST_ERROR_CHARS]
            output["traceback"] = [line[:_MOST_ERROR_CHARS] for line in output["traceback"][-99:]]
        size = _size(output) + len(display_id or "")
        # The first error past the limit is let through: it may be why the job failed.
        if size > self._room and not (is_error and self._room > -MOST_CELL_CHARS):
            if not self._noted_cut:
                self._noted_cut = True
                outs.append(stream("stderr", _CUT_NOTE))
            return
        self._cell_chars += size
        if catcher:
            catcher.add(output, message)
            return
        outs.append(output)
        if display_id and "data" in output:
            self._displays.setdefault(display_id, []).append(output)
            self._cell_displays.append((display_id, output))

    def _print(self, outs: list[Output], name: str, text: str) -> None:
        screen = self._screen_for(outs, name)
        before = screen.size
        screen.write(text)
        self._cell_chars += screen.size - before
        self._text_chars += screen.size - before

    def _screen_for(self, outs: list[Output], name: str) -> Screen:
        """A bar on stderr and prints on stdout take turns, and each goes on where it left off."""
        room = min(MOST_CELL_CHARS - self._text_chars, self._room)
        for output, screen in reversed(self._screens):
            if output["name"] == name:
                if room <= 0 or any(output is recent for recent in _last_streams(outs)):
                    return screen
                break
        outs.append(stream(name, ""))
        self._screens.append((outs[-1], Screen(room)))
        return self._screens[-1][1]

    def _update(self, display_id: str, message: Message) -> None:
        if _size(message.content) <= max(self._room, MOST_CELL_CHARS):
            latest = output_of(message, "display_data")
            for output in self._displays[display_id]:
                output |= {"data": latest["data"], "metadata": latest["metadata"]}

    def _hear_widget(self, message: Message) -> None:
        # An update replaces a widget's state, so only a new widget takes more room.
        size = _size(message.content) + sum(map(len, message.buffers))
        is_new = message.kind == "comm_open"
        known = is_new or message.content["comm_id"] in self.widgets.states
        store = known and size <= self._room
        if is_new and store:
            self._earlier_chars += size
        self.widgets.hear(message, store=store)


def _last_streams(outs: list[Output]) -> list[Output]:
    if not outs or outs[-1]["output_type"] != "stream":
        return []
    return outs[-2:]
