"""Notebooks as people have them, made into clean nbformat 4.5 with nothing left from a past run."""

import json
import keyword
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import N_, Worded, bad_input, quoted
from .text import MB, in_units, read_text, shallow

MOST_FILE_BYTES = 100 * MB
MOST_CLEAN_BYTES = 20 * MB
MOST_CELLS = 10_000
INJECTED = "injected-parameters"

Notebook = dict[str, Any]

_CELL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_CONSTANTS = {"True": True, "False": False, "None": None}
_KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


def read(path: Path) -> Notebook:
    return parse(read_text(path, MOST_FILE_BYTES), path.name)


def parse(text: str, name: str) -> Notebook:
    try:
        found = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise Worded("bad_input", _diagnose(text, name, error), name=name, error=error) from None
    if isinstance(found, dict) and "worksheets" in found:
        found = _upgraded(text, name)
    return clean(found, name)


def _diagnose(text: str, name: str, error: Exception) -> str:
    if name.lower().endswith(".csv"):
        return N_("{name} is not a notebook. Send the notebook that writes it.")
    if not text.strip():
        return N_("{name} is not a notebook: it is empty.")
    if isinstance(error, RecursionError):
        return N_("{name} is not a notebook: it is nested too deeply.")
    if text.lstrip().startswith("<"):
        return N_("{name} is not a notebook: it is a web page. Download the raw .ipynb file.")
    if "\n<<<<<<< " in text:
        return N_("{name} is not a notebook: it has git's conflict marks. Resolve the merge first.")
    return N_("{name} is not a notebook: its JSON is broken ({error}). Save it again from Jupyter.")


def _upgraded(text: str, name: str) -> object:
    import nbformat  # slow to import, and needed only for nbformat 3 and older

    try:
        return nbformat.convert(nbformat.reader.reads(text), 4)  # type: ignore[no-untyped-call]
    except Exception as error:  # it raises whatever the damage leads it to
        raise bad_input(f"{name} is in an old format, and damaged: {quoted(str(error))}.") from None


def clean(found: object, name: str) -> Notebook:
    if not isinstance(found, dict) or not isinstance(cells := found.get("cells"), list):
        raise Worded(
            "bad_input", N_("{name} is not a notebook: it has no list of cells."), name=name
        )
    if len(cells) > MOST_CELLS:
        raise bad_input(f"{name} has more than {MOST_CELLS} cells, which is the limit.")
    stale = ("widgets", "language_info", "papermill", "orig_nbformat", "orig_nbformat_minor")
    notebook: Notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {**_without(found.get("metadata"), stale), "kernelspec": _KERNELSPEC},
        "cells": [
            _clean_cell(cell, f"{name}, cell {number}") for number, cell in enumerate(cells, 1)
        ],
    }
    _give_ids(notebook["cells"])
    if len(json.dumps(shallow(notebook, name))) > MOST_CLEAN_BYTES:
        raise bad_input(
            f"{name} is larger than {in_units(MOST_CLEAN_BYTES)} even without its outputs. "
            "Move data and pictures into files of their own."
        )
    return notebook


def _without(metadata: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return (
        {k: v for k, v in metadata.items() if k not in keys} if isinstance(metadata, dict) else {}
    )


def _clean_cell(cell: object, where: str) -> dict[str, Any]:
    if not isinstance(cell, dict) or cell.get("cell_type") not in ("code", "markdown", "raw"):
        raise bad_input(f"{where} is not a code, markdown or raw cell. Save it again from Jupyter.")
    source = cell.get("source", "")
    lines = source if isinstance(source, list) else [source]
    if not all(isinstance(line, str) for line in lines):
        raise bad_input(f"{where} has a source that is not text. Save it again from Jupyter.")
    stale = ("execution", "ExecuteTime", "papermill", "collapsed", "scrolled")
    metadata = _without(cell.get("metadata"), stale)
    if isinstance(tags := metadata.pop("tags", None), list):
        metadata["tags"] = list(dict.fromkeys(tag for tag in tags if isinstance(tag, str)))
    tidy = {
        "cell_type": cell["cell_type"],
        "id": cell.get("id"),
        "metadata": metadata,
        "source": "".join(lines),
    }
    if cell["cell_type"] == "code":
        tidy |= {"outputs": [], "execution_count": None}
    elif isinstance(cell.get("attachments"), dict):
        tidy["attachments"] = {k: v for k, v in cell["attachments"].items() if isinstance(v, dict)}
    return tidy


def _give_ids(cells: list[dict[str, Any]]) -> None:
    seen: set[str] = set()
    for number, cell in enumerate(cells, 1):
        if not isinstance(cell["id"], str) or not _CELL_ID.fullmatch(cell["id"]):
            cell["id"] = f"cell-{number}"
        while cell["id"] in seen:
            cell["id"] = f"cell-{number}-{len(seen)}-{cell['id']}"[:64]
        seen.add(cell["id"])


def check_parameter_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise bad_input(f"{quoted(name)} cannot name a parameter. Use a name like batch_size.")


def typed(text: str) -> object:
    """A value from the command line as papermill would read it, but `007` stays text."""
    if len(text) < 100 and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _CONSTANTS.get(text, text)


def inject(notebook: Notebook, parameters: Mapping[str, object]) -> int | None:
    """Set the parameters after the cell tagged `parameters`, or else at the top.

    Returns the index of the cell that this added, if it added one.
    """
    if not parameters:
        return None
    cells = notebook["cells"]
    source = "\n".join(["# Parameters", *(f"{name} = {v!r}" for name, v in parameters.items())])

    def tagged(tag: str) -> list[int]:
        return [i for i, cell in enumerate(cells) if tag in cell["metadata"].get("tags", ())]

    cell = {"cell_type": "code", "metadata": {"tags": [INJECTED]}, "source": source}
    earlier = tagged(INJECTED)
    index = earlier[0] if earlier else (tagged("parameters") or [-1])[0] + 1
    cells[index : index + bool(earlier)] = [_clean_cell(cell, "the parameters")]
    _give_ids(cells)
    return None if earlier else index


def unheeded(notebook: Notebook, names: Iterable[str]) -> Iterator[str]:
    """A warning for each parameter that would leave the notebook's result as it is."""
    cells = [dict(cell) for cell in notebook["cells"]]
    added = inject({"cells": cells}, {"_": None})
    after = next(i for i, cell in enumerate(cells) if INJECTED in cell["metadata"].get("tags", ()))
    code = [(i, cell["source"]) for i, cell in enumerate(cells) if cell["cell_type"] == "code"]
    for name in names:
        # At the left margin, and not from its own value as `n = int(n)` would be.
        sets = re.compile(rf"^{name} *(:[\w\[\], .|]{{0,80}})?=(?!=)(?!.{{0,200}}\b{name}\b)", re.M)
        if later := [i for i, source in code if i > after and sets.search(source)]:
            yield (
                f"cell {later[0] + (added is None)} sets {name} again, so the value that you give "
                'is lost there. Tag the cell with the defaults "parameters".'
            )
        elif not any(re.search(rf"\b{name}\b", source) for i, source in code if i != after):
            yield f"it never mentions {name}. Check the spelling."


def distrust(notebook: dict[str, Any]) -> dict[str, Any]:
    """Less the tags that would skip a cell of a submission, or forgive its error."""
    metadata = {key: value for key, value in notebook["metadata"].items() if key == "kernelspec"}
    cells = [{**cell, "metadata": {}} for cell in notebook["cells"]]
    return {**notebook, "cells": cells, "metadata": metadata}
