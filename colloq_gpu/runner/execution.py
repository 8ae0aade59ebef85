"""nbclient, made fit for other people's notebooks: redraws collapse and output has limits."""

import json
from collections.abc import Callable
from typing import Any

from nbclient import NotebookClient
from nbformat import NotebookNode

from .outputs import MOST_CELL_CHARS, Screen

MOST_NOTEBOOK_CHARS = 32 << 20
_MOST_ERROR_CHARS = 64 << 10
_CUT_NOTE = "[colloq-gpu: output cut here; the notebook has reached its limit of 32 MiB]\n"

Message = dict[str, Any]


def _size(content: object) -> int:
    return len(json.dumps(content, default=str))


def stream(name: str, text: str) -> NotebookNode:
    return NotebookNode(output_type="stream", name=name, text=text)  # type: ignore[no-untyped-call]


class Execution(NotebookClient):
    def __init__(self, notebook: NotebookNode, echo: Callable[[str], None]) -> None:
        # A flood of output can take long to read after the cell itself has finished.
        super().__init__(notebook, iopub_timeout=60)
        self._echo = echo
        self._earlier_chars = 0
        self._cell_chars = 0
        self._text_chars = 0
        self._screens: list[tuple[NotebookNode, Screen]] = []
        self._noted_cut = False

    async def _async_check_alive(self) -> None:
        """The runner is the kernel's parent and tells us. A heartbeat can fail under load."""

    def close_cell(self) -> None:
        """Write out the text of the cell that has ended or was stopped."""
        for output, screen in self._screens:
            output["text"] = screen.text
        self._earlier_chars += self._cell_chars
        self._forget_cell()

    def _forget_cell(self) -> None:
        self._cell_chars = self._text_chars = 0
        self._screens = []
        self._noted_cut = False

    @property
    def _room(self) -> int:
        return MOST_NOTEBOOK_CHARS - self._earlier_chars - self._cell_chars

    def output(
        self, outs: list[NotebookNode], msg: Message, display_id: str | None, cell_index: int
    ) -> NotebookNode | None:
        kind, content = msg["msg_type"], msg["content"]
        in_widget = bool(self.output_hook_stack[msg["parent_header"].get("msg_id")])
        if not in_widget and self.clear_before_next_output:
            self.clear_before_next_output = False
            self.clear_output(outs, {**msg, "content": {}}, cell_index)
        if kind == "stream":
            self._echo(content["text"])
            if not in_widget:
                self._print(outs, content["name"], content["text"])
                return None
        if kind == "error":
            content["evalue"] = content["evalue"][:_MOST_ERROR_CHARS]
            content["traceback"] = [line[:_MOST_ERROR_CHARS] for line in content["traceback"][-99:]]
        size = _size(content)
        # The first error past the limit is let through: it may be why the job failed.
        if size <= self._room or (kind == "error" and self._room > -MOST_CELL_CHARS):
            self._cell_chars += size
            return super().output(outs, msg, display_id, cell_index)
        if not self._noted_cut:
            self._noted_cut = True
            outs.append(stream("stderr", _CUT_NOTE))
        return None

    def _print(self, outs: list[NotebookNode], name: str, text: str) -> None:
        screen = self._screen_for(outs, name)
        before = screen.size
        screen.write(text)
        self._cell_chars += screen.size - before
        self._text_chars += screen.size - before

    def _screen_for(self, outs: list[NotebookNode], name: str) -> Screen:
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

    def clear_output(self, outs: list[NotebookNode], msg: Message, cell_index: int) -> None:
        super().clear_output(outs, msg, cell_index)
        if not outs and not self.output_hook_stack[msg["parent_header"].get("msg_id")]:
            self._forget_cell()

    def _update_display_id(self, display_id: str, msg: Message) -> None:
        if _size(msg["content"]) <= max(self._room, MOST_CELL_CHARS):
            super()._update_display_id(display_id, msg)

    def handle_comm_msg(self, outs: list[NotebookNode], msg: Message, cell_index: int) -> None:
        # An update replaces a widget's state, so only a new widget takes more room.
        size = _size(msg["content"]) + sum(map(len, msg.get("buffers", ())))
        is_new = msg["msg_type"] == "comm_open"
        known = is_new or msg["content"].get("comm_id") in self.widget_state
        self.store_widget_state = known and size <= self._room
        if is_new and self.store_widget_state:
            self._earlier_chars += size
        if self.store_widget_state or not is_new:
            super().handle_comm_msg(outs, msg, cell_index)


def _last_streams(outs: list[NotebookNode]) -> list[NotebookNode]:
    if not outs or outs[-1]["output_type"] != "stream":
        return []
    return outs[-2:]
