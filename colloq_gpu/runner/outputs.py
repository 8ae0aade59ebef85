"""What a cell prints, as a terminal would show it, and within a limit."""

import re

MOST_CELL_CHARS = 1 << 20
_TAIL_CHARS = 8 << 10
_UP = "\x1b[A"
_CONTROL = re.compile(r"(\r|\n|\x08+|\x1b\[A)")


class Screen:
    """Collapses the redraws of progress bars: carriage return, backspace and cursor-up."""

    def __init__(self, most_chars: int) -> None:
        self.size = 0
        self._most_chars = most_chars
        self._lines = [""]
        self._row = 0
        self._overwrite = False
        self._cut_chars = 0
        self._tail = ""

    def write(self, text: str) -> None:
        if not self._cut_chars:
            room = max(0, self._most_chars - self.size)
            # Redraws take no room, so what is past it is tried piece by piece.
            while text and room:
                self._draw(text[: max(room, 4096)])
                text = text[max(room, 4096) :]
                room = max(0, self._most_chars - self.size)
        self._cut_chars += len(text)
        self._tail = (self._tail + text[-_TAIL_CHARS:])[-_TAIL_CHARS:]

    def _draw(self, text: str) -> None:
        for piece in filter(None, _CONTROL.split(text)):
            line = self._lines[self._row]
            if piece == "\r":
                self._overwrite = True
            elif piece == _UP:
                self._row = max(0, self._row - 1)
            elif piece == "\n":
                self._row += 1
                if self._row == len(self._lines):
                    self._lines.append("")
                    self.size += 1
                self._overwrite = True
            else:
                if piece[0] == "\x08":
                    drawn = line[: -len(piece)]
                else:
                    drawn = piece if self._overwrite else line + piece
                self._overwrite = False
                self._lines[self._row] = drawn
                self.size += len(drawn) - len(line)

    @property
    def text(self) -> str:
        shown = "\n".join(self._lines)
        if (lost := self._cut_chars - len(self._tail)) > 0:
            shown += f"\n[colloq-gpu: output cut here; {lost} characters are left out]\n"
        return shown + self._tail
