"""What a table's cells mean: numbers in any locale's spelling, and when two names are the same."""

import re
from collections.abc import Callable, Collection
from decimal import Decimal

from ..core.errors import N_, quoted
from .flaws import Flaw
from .tables import Table, folded

Key = Callable[[str], str]

# Its square, summed over any table, is still finite.
LARGEST = 1e100
_MOST_CHARS = 400
_PLAIN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_WHOLE = re.compile(r"([-+]?[0-9]+)[.,]0+")
_GROUPED = {
    point: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+(?:[{point}][0-9]+)?")
    for point, marks in ((".", ", '’\xa0\u202f"), (",", ". '’\xa0\u202f"))
}
_TRUTH = {"true": "1", "false": "0"}
_NO_VALUE = re.compile(r"[-+]?(nan|inf|infinity)|<na>|#n/a", re.IGNORECASE)


def is_plain(cell: str) -> bool:
    return len(cell) <= _MOST_CHARS and _PLAIN.fullmatch(cell) is not None


def is_no_value(cell: str) -> bool:
    return _NO_VALUE.fullmatch(cell) is not None


def _respelled(cell: str, point: str) -> str | None:
    """The cell as Python writes numbers, if it is one where `point` is the decimal mark."""
    if len(cell) > _MOST_CHARS:
        return None
    cell = cell.replace("−", "-")
    if _GROUPED[point].fullmatch(cell):
        cell = re.sub(rf"[^-+0-9{point}]", "", cell)
    elif point == "," and "." in cell:
        return None
    cell = cell.replace(point, ".")
    return cell if is_plain(cell) else None


def plain_numbers(table: Table, name: str) -> list[str]:
    """The column with its numbers respelled as Python writes them. Other cells stay as they are.

    `1,234` alone could be either of two numbers. The rest of the column decides, or else the
    delimiter: spreadsheets use semicolons where the comma is the decimal mark.
    """
    column = table.columns[name]
    distinct = set(column)
    if all(map(is_plain, distinct)):
        return column
    readings = {cell: (_respelled(cell, "."), _respelled(cell, ",")) for cell in distinct}
    points = any(by_point and not by_comma for by_point, by_comma in readings.values())
    commas = any(by_comma and not by_point for by_point, by_comma in readings.values())
    spelled, doubtful = {}, set()
    for cell, (by_point, by_comma) in readings.items():
        if not by_point or not by_comma or by_point == by_comma:
            spelled[cell] = by_point or by_comma or cell
        elif points != commas:
            spelled[cell] = by_point if points else by_comma
        elif not points and "," not in cell:
            spelled[cell] = by_point
        elif not points and table.delimiter == ";":
            spelled[cell] = by_comma
        else:
            doubtful.add(cell)
    if doubtful:
        raise flaw_at(
            table,
            name,
            next(row for row, cell in enumerate(column) if cell in doubtful),
            N_(
                "{file}, line {line}: {value} could have a decimal mark or a thousands mark. "
                "Write numbers with a decimal point and nothing between thousands."
            ),
        )
    return [spelled[cell] for cell in column]


def flaw_at(table: Table, name: str, row: int, template: str) -> Flaw:
    value = quoted(table.columns[name][row])
    return Flaw(template, file=table.file, line=table.lines[row], column=quoted(name), value=value)


def require_filled(table: Table, name: str) -> None:
    if "" in (column := table.columns[name]):
        template = N_("{file}, line {line}: the column {column} is blank. Give every row a value.")
        raise flaw_at(table, name, column.index(""), template)


def numbers(table: Table, name: str) -> list[float]:
    require_filled(table, name)
    found = []
    for row, cell in enumerate(plain_numbers(table, name)):
        if not is_plain(cell := _TRUTH.get(cell.lower(), cell)):
            template = N_("{file}, line {line}: {value} in {column} is not a finite number.")
            raise flaw_at(table, name, row, template)
        if abs(number := float(cell)) > LARGEST:
            template = N_("{file}, line {line}: {value} in {column} is beyond 1e100, the limit.")
            raise flaw_at(table, name, row, template)
        found.append(number + 0.0)  # so that -0 is 0
    return found


def _exact(cell: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def _loose(cell: str) -> str:
    if cell.isascii() and cell.isdigit():
        return cell.lstrip("0") or "0"
    if number := _respelled(cell, ".") or _respelled(cell, ","):
        digits = format(Decimal(number), "f")  # not float: ids may have any number of digits
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    return _TRUTH.get(word := folded(cell), word)


def matcher(names: Collection[str]) -> Key:
    """How to compare cells with these ids or labels.

    Letter case and a number's spelling are ignored, unless that would make two of `names` one.
    """
    distinct = set(names)
    loose = len(set(map(_loose, distinct)))
    return _loose if loose == len(distinct) or loose == len(set(map(_exact, distinct))) else _exact


def natural(key: str) -> tuple[bool, float, str]:
    """Sorts numbers by value, before words."""
    return (False, float(key), key) if is_plain(key) else (True, 0, key)


def labels(table: Table, name: str) -> list[str]:
    """A column of classes. Numbers are respelled only if the column holds nothing else."""
    require_filled(table, name)
    column = table.columns[name]
    if all(_respelled(cell, ".") or _respelled(cell, ",") for cell in set(column)):
        return plain_numbers(table, name)
    return column


def keyed(column: list[str], key: Key) -> list[str]:
    keys = {cell: key(cell) for cell in set(column)}
    return [keys[cell] for cell in column]


def rows_by_id(table: Table, key: Key) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, cell in enumerate(table.ids):
        if not cell:
            raise Flaw(
                N_("{file}, line {line}: the id is blank. Give the row its id, or remove it."),
                file=table.file,
                line=table.lines[row],
            )
        if (first := rows.setdefault(key(cell), row)) != row:
            raise Flaw(
                N_("{file} has the id {id} twice, on lines {first} and {line}. Keep one."),
                file=table.file,
                id=quoted(cell),
                first=table.lines[first],
                line=table.lines[row],
            )
    return rows


def typed(table: Table, name: str) -> list[str] | list[int] | list[float]:
    """For the teacher's own metric: numbers if the column holds only those, and else its text.

    `007` and `12 345` stay text here, since they may be a code and a list.
    """
    column = table.columns[name]
    filled = set(column) - {""}
    if not filled or any(
        " " in cell
        or re.match(r"0[0-9]", cell)
        or not (_respelled(cell, ".") or _respelled(cell, ","))
        for cell in filled
    ):
        return column
    spelled = plain_numbers(table, name)
    if all(cell.lstrip("+-").isdigit() for cell in spelled):
        return [int(cell) for cell in spelled]
    return [float(cell or "nan") for cell in spelled]
