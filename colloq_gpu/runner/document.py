"""Outputs and executed notebooks, in the form that nbformat gives them."""

import json
from typing import Any

from .wire import Message

Output = dict[str, Any]

_FIELDS: dict[str, dict[str, Any]] = {
    "stream": {"name": str, "text": str},
    "display_data": {"data": dict, "metadata": dict},
    "execute_result": {"data": dict, "metadata": dict, "execution_count": int | None},
    "error": {"ename": str, "evalue": str, "traceback": list},
}
OUTPUT_KINDS = frozenset(_FIELDS)
_TEXT_TOO = ("application/javascript", "image/svg+xml")


def stream(name: str, text: str) -> Output:
    return {"output_type": "stream", "name": name, "text": text}


def output_of(message: Message, kind: str | None = None) -> Output:
    """Raises ValueError or KeyError for one that would make the notebook invalid."""
    kind = kind or message.kind
    output = {name: message.content[name] for name in _FIELDS[kind]}
    if not (
        all(isinstance(output[name], wanted) for name, wanted in _FIELDS[kind].items())
        and _is_text(output.get("traceback", ""))
        and all(_is_json(mime) or _is_text(part) for mime, part in output.get("data", {}).items())
    ):
        raise ValueError(f"The kernel sent a {kind} that no notebook can hold.")
    return {"output_type": kind, **output}


def _is_text(value: object) -> bool:
    return all(isinstance(line, str) for line in (value if isinstance(value, list) else [value]))


def _is_json(mime: str) -> bool:
    return mime.startswith("application/") and mime.endswith(("/json", "+json"))


def dumps(notebook: dict[str, Any]) -> bytes:
    """Text is split into its lines, as Jupyter saves it. This uses `notebook` up."""
    notebook["metadata"].pop("signature", None)
    for cell in notebook["cells"]:
        cell["metadata"].pop("trusted", None)
        _split(cell, "source")
        for output in cell.get("outputs", ()):
            _split(output, "text")
            for mime in output.get("data", ()):
                if mime.startswith("text/") or mime in _TEXT_TOO:
                    _split(output["data"], mime)
    text = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False)
    return f"{text}\n".encode(errors="replace")


def _split(holder: dict[str, Any], key: str) -> None:
    if isinstance(holder.get(key), str):
        holder[key] = holder[key].splitlines(keepends=True)
