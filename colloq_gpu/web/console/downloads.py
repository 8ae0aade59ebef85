"""Files for people to save, and a notebook drawn where nothing in it can run."""

import asyncio
import json
from pathlib import Path
from typing import Any

from ...competitions.board import to_csv
from ...core.errors import N_, Refusal
from ...formats import spreadsheets
from ...runner.verdicts import colourless
from ...store.history import Use
from ..routing import Call, Document, route
from .pages import usage_rows
from .rendering import templates

# An origin of its own, no script, and no request to anywhere: outputs may be any HTML.
_INERT = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSV = "text/csv; charset=utf-8"
_NOTEBOOK = "application/x-ipynb+json"


def _file(content: bytes | Path, kind: str, name: str) -> Document:
    """`name` is made of ids and competitions' names, which need no quoting."""
    if isinstance(content, Path) and not content.exists():
        raise Refusal("not_found", N_("There is nothing at this address."))
    return Document(content, kind, {"Content-Disposition": f'attachment; filename="{name}"'})


@route("GET", "/jobs/{}/notebook.ipynb")
async def executed_notebook(call: Call, name: str) -> Document:
    jobs = call.service.jobs
    number = jobs.own(call.person, [name])[0].id
    return _file(await jobs.notebook(call.person, name), _NOTEBOOK, f"job-{number}.ipynb")


def _draw(content: bytes) -> bytes:
    def text(value: Any) -> str:
        return colourless("".join(value))

    try:
        cells = json.loads(content)["cells"]
        html = templates().get_template("notebook.html").render(cells=cells, text=text)
    except Exception:  # its sender can put anything in that file
        raise Refusal("bad_input", N_("This notebook cannot be shown. Download it.")) from None
    return html.encode(errors="replace")


@route("GET", "/jobs/{}/notebook")
async def drawn_notebook(call: Call, name: str) -> Document:
    html = await asyncio.to_thread(_draw, await call.service.jobs.notebook(call.person, name))
    return Document(html, headers={"Content-Security-Policy": _INERT})


@route("GET", "/competitions/{}/data.zip")
async def data(call: Call, name: str) -> Document:
    competitions = call.service.competitions
    found = competitions.find(call.person, name)
    path = await competitions.data_zip(found) if found.folder.data.is_dir() else found.folder.data
    return _file(path, "application/zip", f"{found.name}-data.zip")


@route("GET", "/competitions/{}/baseline.ipynb")
async def baseline(call: Call, name: str) -> Document:
    found = call.service.competitions.find(call.person, name)
    return _file(found.folder.path / "baseline.ipynb", _NOTEBOOK, f"{found.name}-baseline.ipynb")


@route("GET", "/competitions/{}/board.csv")
async def board(call: Call, name: str) -> Document:
    results, found = call.service.results, call.service.competitions.find(call.person, name)
    private = bool(call.number("private", results.private_is_open(found), 1))
    text = to_csv(results.board(found, call.person, private=private))
    return _file(text.encode("utf-8-sig"), _CSV, f"{found.name}-board.csv")


@route("GET", "/usage.csv")
async def usage(call: Call) -> Document:
    rows = (
        [round(c, 3) if isinstance(c, float) else c for c in row] for row in usage_rows(call)[1]
    )
    return _file(spreadsheets.to_csv(Use._fields, rows).encode("utf-8-sig"), _CSV, "usage.csv")
