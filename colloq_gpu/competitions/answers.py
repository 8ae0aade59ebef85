"""A student's answers, checked and lined up with the solution. No message quotes a right answer."""

from pathlib import Path
from typing import Any

from ..core.errors import N_, quoted
from ..formats.competition import CUSTOM, Rules
from . import cells, tables
from .flaws import Flaw
from .solution import BY_LABEL, Columns, Solution, is_grade
from .tables import Table

_NAMED_IDS = 3


def load(path: Path, solution: Solution, rules: Rules) -> tuple[Columns, Flaw | None]:
    """The answers, row for row with the solution. Raises a `Flaw` for what is surely wrong.

    A custom metric may want text where the solution has numbers, such as a list of guesses.
    So for it, that flaw is returned instead, to be blamed if the metric then fails.
    """
    table = tables.read(path, rules.id_column)
    found = _find_columns(table, solution)
    absent = [name for name in solution.targets if name not in found]
    if absent and (rules.metric != CUSTOM or not table.columns):
        raise _no_column(table, absent[0])
    order = _line_up(table, solution)
    doubt = None
    if rules.metric == CUSTOM:
        columns, doubt = _for_custom(table, found, solution)
    else:
        columns = {name: _column(table, found[name], solution, rules.metric) for name in found}
    if rules.metric == "log_loss" and len(columns) > 1:
        for line, chances in zip(table.lines, zip(*columns.values(), strict=True), strict=True):
            if not any(chances):
                template = N_("{file}, line {line}: every class has the probability 0.")
                raise Flaw(template, file=table.file, line=line)
    return {name: [column[row] for row in order] for name, column in columns.items()}, doubt


def _find_columns(table: Table, solution: Solution) -> dict[str, str]:
    """The table's name for each of the solution's columns that it has."""
    key = cells.matcher(solution.targets)
    spellings: dict[str, list[str]] = {}
    for name in table.columns:
        spellings.setdefault(key(name), []).append(name)
    found = {}
    for wanted in solution.targets:
        names = spellings.get(key(wanted), [])
        if len(names) > 1:
            template = N_("{file} has the column {column} twice. Keep one.")
            raise Flaw(template, file=table.file, column=quoted(names[0]))
        if names:
            found[wanted] = names[0]
    return found


def _no_column(table: Table, wanted: str) -> Flaw:
    return Flaw(
        N_("{file} has no column {wanted}. Beside the ids it has {found}."),
        file=table.file,
        wanted=quoted(wanted),
        found=quoted(list(table.columns), 200),
    )


def _line_up(table: Table, solution: Solution) -> list[int]:
    rows, known = cells.rows_by_id(table, solution.key), set(solution.keys)
    if unknown := [row for key, row in rows.items() if key not in known]:
        raise Flaw(
            N_(
                "{file} has unknown ids ({count} in all), such as {id} on line {line}. "
                "Take the ids from the test data."
            ),
            file=table.file,
            count=len(unknown),
            id=quoted(table.ids[unknown[0]]),
            line=table.lines[unknown[0]],
        )
    spelled = zip(solution.keys, solution.ids, strict=True)
    if missing := [name for key, name in spelled if key not in rows]:
        raise Flaw(
            N_(
                "{file} is missing {count} of the {total} ids, such as {ids}. "
                "Write one row for every id in the test data."
            ),
            file=table.file,
            count=len(missing),
            total=len(known),
            ids=", ".join(map(quoted, missing[:_NAMED_IDS])),
        )
    return [rows[key] for key in solution.keys]


def _column(table: Table, name: str, solution: Solution, metric: str) -> list[Any]:
    if metric in BY_LABEL:
        return _classes(table, name, solution)
    column = cells.numbers(table, name)
    for row, value in enumerate(column):
        if metric == "quadratic_kappa" and not is_grade(value):
            template = N_(
                "{file}, line {line}: {value} is not a grade. Round it to a whole number "
                "between -1000 and 1000."
            )
            raise cells.flaw_at(table, name, row, template)
        # Only their order matters to roc_auc, so it takes any scores.
        if metric == "log_loss" and not 0 <= value <= 1:
            template = N_("{file}, line {line}: {value} is not a probability between 0 and 1.")
            raise cells.flaw_at(table, name, row, template)
    return column


def _classes(table: Table, name: str, solution: Solution) -> list[str]:
    """A class that the solution lacks is only a wrong answer: a refusal would tell which it has."""
    column = cells.keyed(cells.labels(table, name), solution.label_key)
    (truth,) = map(set, solution.targets.values())
    numbered = all(label.lstrip("-").isdigit() for label in truth)
    for row, label in enumerate(column):
        if numbered and not label.lstrip("-").isdigit():
            template = N_(
                "{file}, line {line}: {value} is not a class. The classes are whole numbers: "
                "write the predicted class, not its probability or its name."
            )
            raise cells.flaw_at(table, name, row, template)
    if not any(map(cells.is_plain, truth)) and all(map(cells.is_plain, set(column))):
        template = N_(
            "{file} has numbers in {column}, but the classes are names. "
            "Write them as in the training data."
        )
        raise cells.flaw_at(table, name, 0, template)
    return column


def _for_custom(
    table: Table, found: dict[str, str], solution: Solution
) -> tuple[Columns, Flaw | None]:
    renamed = {name: wanted for wanted, name in found.items()}
    columns: Columns = {}
    doubt = None
    for name, text in table.columns.items():
        truth = solution.targets.get(renamed.get(name, ""), [])
        if "" not in truth:  # where a blank can be right, it can be an answer
            cells.require_filled(table, name)
        wants_text = bool(truth) and isinstance(truth[0], str)
        column: list[Any] = text if wants_text else cells.typed(table, name)
        if not wants_text and isinstance(column[0], str):
            try:
                cells.numbers(table, name)
            except Flaw as flaw:
                if any(map(cells.is_no_value, set(text))):
                    raise
                if truth:
                    doubt = doubt or flaw
        columns[renamed.get(name, name)] = column
    ordered = sorted(columns, key=lambda name: (tables.folded(name), name))
    return {name: columns[name] for name in ordered}, doubt
