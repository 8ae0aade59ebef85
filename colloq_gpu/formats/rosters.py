"""A class list: a name on each line, or a spreadsheet with a column of them."""

import csv
import io
from pathlib import Path

from ..core.errors import bad_input, quoted
from .text import MB, read_text

_TOTALS = ("total", "итого", "всего")
_HEADINGS = ("username", "user", "login", "name", "логин", "имя")


def read(path: Path) -> list[str]:
    lines = [line for line in read_text(path, MB).split("\n") if not line.startswith("sep=")]
    delimiter = max(",;\t", key="".join(lines).count)
    try:
        cells = csv.reader(
            io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True
        )
        rows = [row for row in ([cell.strip() for cell in row] for row in cells) if any(row)]
    except csv.Error as error:
        raise bad_input(f"{path.name} cannot be read as CSV: {error}.") from None
    column = 0
    for number, row in enumerate(rows[:10]):  # rows above the heading are a title
        folded = [cell.lower() for cell in row]
        if heading := next((word for word in _HEADINGS if word in folded), None):
            rows, column = rows[number + 1 :], folded.index(heading)
            break
    else:
        if any(any(row[1:]) for row in rows):
            raise bad_input(f"{path.name} has several columns. Head the right one `username`.")
    if not (names := [row[column] for row in rows if row[column:] and row[column]]):
        raise bad_input(f"{path.name} has no names.")
    for name in names:
        if name.lower() in _TOTALS or not any(map(str.isalnum, name)) or name.startswith("```"):
            raise bad_input(f"{path.name} has the row {quoted(name)}, which is no name. Remove it.")
    return names
