"""What in a notebook will fail in the grader, told before anything is queued.

Patterns only, each of bounded length, so that the time is linear. Nothing is run.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..core.errors import N_

MOST_WARNINGS = 50

_DOWNLOAD = N_(
    "Cell {cell} seems to download something, but a submission has no network. "
    "Read its files from data/."
)
_WEIGHTS = N_(
    "Cell {cell} asks for pretrained weights, but a submission has no network, "
    "and this competition has no cache of weights."
)
_INSTALL = N_(
    "Cell {cell} installs or removes packages (pip install), but a submission cannot change its "
    "environment. Use the packages that it has."
)
_COLAB = N_("Cell {cell} uses google.colab, which only Colab has. Read your files from data/.")
_OTHER_CARD = N_("Cell {cell} names cuda:1 or a later card, but a slice is always cuda:0.")

# A string's end is optional, so that one that is never closed is read once, not at every quote.
_TOKEN = re.compile(
    r"""(?P<shell>^[ \t]*+(?:\w++[ \t]*+=[ \t]*+)?
        (?:!(?!=)|%(?:pip|conda|mamba|uv)\b|pip3?[ ])[^\n]*+)
    |(?P<comment>\#[^\n]*+)
    |(?P<prose>\"\"\"(?:[^"\\]|\\.|"(?!""))*+(?:\"\"\")?|'''(?:[^'\\]|\\.|'(?!''))*+(?:''')?)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_SHELL_CELL = re.compile(r"\s*+%%(bash|sh|script|shell|system)\b")
_TEXT_CELL = re.compile(r"\s*+%%(markdown|html|latex|javascript|js|svg)\b")
_SHELL_COMMENT = re.compile(r"(?<!\S)#[^\n]*")
_STARTS_PROGRAMS = re.compile(r"\b(os\.system|os\.popen|subprocess|get_ipython)\b")
_IN_SHELL = {
    _DOWNLOAD: re.compile(
        r"\b(wget|curl|gdown|gsutil|git {1,9}clone|kaggle {1,9}\w{1,20} {1,9}download)\s"
    ),
    _INSTALL: re.compile(
        r"\b(pip3?|conda|mamba|apt|apt-get)( {1,9}-\S{1,30}){0,5} {1,9}(un)?install\b"
    ),
    _OTHER_CARD: re.compile(r"\bcuda:[1-9]"),
}
_IN_CODE = {
    _DOWNLOAD: re.compile(
        r"\bdownload ?= ?True\b|\b(requests|httpx)\.(get|post)\("
        r"|\b(gdown|nltk|wget|kagglehub)\.\w{0,20}download"
        r"|\b(urlopen|urlretrieve|hf_hub_download|snapshot_download|download_url|fetch_openml"
        r"|fetch_california_housing|fetch_20newsgroups|utils\.get_file|sns\.load_dataset)\("
        r"|\b(read_\w{1,12}|loadtxt|load_dataset)\(\s{0,40}\w?<url>"
    ),
    _WEIGHTS: re.compile(
        r"\bpretrained ?= ?True\b|\bweights ?= ?([\w.]{0,80}_Weights\b|<weights>)"
        r"|\.from_pretrained\((?!\s{0,40}\w?<path>)|\bhub\.load\("
    ),
    _COLAB: re.compile(r"\bgoogle\.colab\b|\bfrom google import colab\b"),
    _OTHER_CARD: re.compile(r"<card>|(\.cuda|\bset_device)\( ?[1-9]|\bdevice\(<cuda>, ?[1-9]"),
}
# All that matters of a string in code is which of these it is.
_KIND_OF_STRING = re.compile(
    r"(?P<url>(https?|ftp|s3|gs|hf)://)|(?P<card>cuda:[1-9])|(?P<cuda>cuda\b)"
    r"|(?P<weights>(?i:imagenet)|DEFAULT)|(?P<path>/|\./|data/)"
)


class Finding(NamedTuple):
    template: str
    cell: int


def _pieces(source: str) -> tuple[str, str]:
    """A cell's Python, without comments and the text of strings, and what it hands to a shell."""
    if _SHELL_CELL.match(source):
        return "", _SHELL_COMMENT.sub("", source)
    shell: list[str] = []
    strings: list[str] = []

    def reduced(token: re.Match[str]) -> str:
        if token.lastgroup == "shell":
            shell.append(_SHELL_COMMENT.sub("", token[0]))
        elif token.lastgroup == "string":
            strings.append(token[0].strip("'\""))
            kind = _KIND_OF_STRING.match(strings[-1])
            return f"<{kind.lastgroup}>" if kind else "<>"
        return ""

    code = _TOKEN.sub(reduced, source)
    if _STARTS_PROGRAMS.search(code):
        shell.append(" ".join(strings))
    return code, "\n".join(shell)


def _templates(source: str) -> Iterator[str]:
    for text, patterns in zip(_pieces(source), (_IN_CODE, _IN_SHELL), strict=True):
        yield from (template for template, pattern in patterns.items() if pattern.search(text))


def findings(notebook: dict[str, Any], *, weights: bool = False) -> list[Finding]:
    """For a cleaned notebook. `weights` says that the competition has a cache of them."""
    found: list[Finding] = []
    for number, cell in enumerate(notebook["cells"], 1):
        if cell["cell_type"] == "code" and not _TEXT_CELL.match(cell["source"]):
            templates = dict.fromkeys(_templates(cell["source"]))
            found += [Finding(t, number) for t in templates if not (weights and t == _WEIGHTS)]
        if len(found) >= MOST_WARNINGS:
            break
    return found[:MOST_WARNINGS]


def warnings(notebook: dict[str, Any], *, weights: bool = False) -> list[str]:
    return [template.format(cell=cell) for template, cell in findings(notebook, weights=weights)]
