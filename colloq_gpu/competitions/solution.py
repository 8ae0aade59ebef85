"""solution.csv, checked against the metric and put into the form that the metric takes."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import quoted
from ..formats.competition import CUSTOM, Rules
from . import cells, tables
from .flaws import Flaw, metric_failed
from .tables import Table, folded

FILE = "solution.csv"
MOST_CLASSES = 1000
BY_LABEL = ("accuracy", "f1", "f1_macro")
BY_CHANCE = ("roc_auc", "log_loss")
_MOST_CLASS_CELLS = 32_000_000
_TOTALS = ("total", "grand total", "sum", "average", "mean", "итого", "итог", "всего")

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Solution:
    """Rows are in the order of their ids and columns in that of their names, not as in the file."""

    keys: list[str]
    ids: list[str]  # as the file spells them
    key: cells.Key
    targets: Columns
    label_key: cells.Key
    usage: list[str] | None

    @property
    def fingerprint(self) -> str:
        """The same however the file was saved, and unknown to whoever lacks the right answers."""

        def plain(column: list[Any]) -> list[Any]:
            if isinstance(column[0], str):
                return cells.keyed(column, cells.matcher(column))
            return [
                value if isinstance(value, int) or value % 1 else int(value) for value in column
            ]

        content = [self.keys, *map(plain, self.targets.values())]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def load(folder: Path, rules: Rules) -> Solution:
    """Raises `metric_failed` for a solution that the metric cannot use."""
    try:
        return _load(tables.read(folder / FILE, rules.id_column), rules.metric)
    except Flaw as flaw:
        raise metric_failed(flaw.message) from None


def _load(table: Table, metric: str) -> Solution:
    key = cells.matcher(table.ids)
    rows = cells.rows_by_id(table, key)
    _refuse_a_total(table)
    usage = _take_usage(table)
    names = sorted(table.columns, key=lambda name: (folded(name), name))
    if not names:
        raise metric_failed(f"{FILE} has only ids. Add a column with the right answers.")
    if len(names) > 1 and metric in (*BY_LABEL, "quadratic_kappa"):
        raise metric_failed(
            f"{FILE} has the columns {quoted(names, 200)}, but {metric} takes one beside the ids. "
            "Remove the others."
        )
    label_key = cells.matcher(())
    targets: Columns
    if metric == CUSTOM:
        targets = {name: cells.typed(table, name) for name in names}
    elif metric in BY_LABEL or (metric in BY_CHANCE and len(names) == 1):
        column = cells.labels(table, names[0])
        label_key = cells.matcher(column)
        keys = cells.keyed(column, label_key)
        targets = {names[0]: keys} if metric in BY_LABEL else _indicators(names[0], keys, metric)
    else:
        targets = {name: cells.numbers(table, name) for name in names}
        _check_numbers(table, targets, metric)
    keys = sorted(rows, key=cells.natural)
    order = [rows[key] for key in keys]
    return Solution(
        keys,
        [table.ids[row] for row in order],
        key,
        {name: [column[row] for row in order] for name, column in targets.items()},
        label_key,
        usage and [usage[row] for row in order],
    )


def _refuse_a_total(table: Table) -> None:
    """Taken for a row, a spreadsheet's total would be missing from every student's answers."""
    *others, last = table.ids
    if folded(last).rstrip(":") in _TOTALS and all(re.search("[0-9]", name) for name in others):
        raise metric_failed(f"{FILE}, line {table.lines[-1]}: remove the row {quoted(last)}.")


def _take_usage(table: Table) -> list[str] | None:
    name = next((name for name in table.columns if folded(name) == "usage"), None)
    if name is None:
        return None
    usage = [cell.lower() for cell in table.columns[name]]
    if not {"public", "private"} & set(usage):  # such as a meter's usage, to be predicted
        return None
    for row, part in enumerate(usage):
        if part not in ("public", "private", "ignored"):
            template = "{file}, line {line}: Usage is {value}. Write Public, Private or Ignored."
            raise cells.flaw_at(table, name, row, template)
    del table.columns[name]
    return usage


def _indicators(name: str, column: list[str], metric: str) -> Columns:
    """Two classes give one column of 0 and 1, for the later class. More give one for each."""
    classes = sorted(set(column), key=cells.natural)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise metric_failed(
            f"{metric} needs 2 to {MOST_CLASSES} classes, but {FILE} has {len(classes)}."
        )
    if len(classes) * len(column) > _MOST_CLASS_CELLS:
        raise metric_failed(f"{FILE} has so many rows and classes that no answers could fit 64 MB.")
    wanted = {name: classes[1]} if len(classes) == 2 else {label: label for label in classes}
    return {head: [int(cell == label) for cell in column] for head, label in wanted.items()}


def _check_numbers(table: Table, targets: Columns, metric: str) -> None:
    for name, column in targets.items():
        for row, value in enumerate(column):
            if metric == "mape" and value == 0:
                problem = "mape divides by it. Choose mae or rmse."
            elif metric == "quadratic_kappa" and not is_grade(value):
                problem = f"grades are whole numbers, -{MOST_CLASSES} to {MOST_CLASSES}."
            elif metric in BY_CHANCE and value not in (0, 1):
                problem = f"with several columns, {metric} takes only 0 and 1."
            else:
                continue
            template = "{file}, line {line}: {column} is {value}, but " + problem
            raise cells.flaw_at(table, name, row, template)
    if metric == "log_loss":
        for line, marks in zip(table.lines, zip(*targets.values(), strict=True), strict=True):
            if sum(marks) != 1:
                raise metric_failed(f"{FILE}, line {line}: log_loss needs exactly one 1 in a row.")


def is_grade(value: float) -> bool:
    return value.is_integer() and abs(value) <= MOST_CLASSES
