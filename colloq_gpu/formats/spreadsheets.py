"""CSV for a spreadsheet, in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable


def _as_text(name: str) -> str:
    """A spreadsheet would run `=1+1`, and make a number of `007` and a date of `mar1`."""
    # Where it splits at semicolons or tabs, a cell may also start in the middle of a name.
    name = re.sub(r"([;\t\r\n])(?=[ \"]{0,200}[-=+@])", r"\1'", name)
    months = "jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec"
    converted = re.fullmatch(rf"true|false|({months})[-/ ]?[0-9]+", name, re.IGNORECASE)
    return name if name[:1].isalpha() and not converted else f"'{name}"


def to_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Excel reads names beyond ASCII only if this is encoded as `utf-8-sig`."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(headings)
    writer.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return out.getvalue()
