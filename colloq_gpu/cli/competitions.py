"""competition: a teacher's commands, and a participant's."""

import os
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import click

from ..client import Client, Record, _segment
from ..core.errors import Refusal, bad_input
from ..core.units import span
from ..formats import notebook, sending
from . import progress
from .jobs import follow, outcome
from .output import connect, json_option, plain, print_table, show, tell, when

_PARTS = ("competition.toml", "solution.csv", "baseline.ipynb", "metric.py", "data", "hidden")


def _path(name: str, more: str = "") -> str:
    return f"competitions/{_segment(name)}{more}"


def _gpu(found: Record) -> str:
    if not found["gpu"]:
        return "off"
    if found["slice_mib"] is None:
        return "no card given"
    return f"slice ≈ {round(found['slice_mib'] / 1024)} GB" + (
        " (simulated)" if found["simulated"] else ""
    )


def _print(competitions: list[Record]) -> None:
    rows = (
        [
            *(found["name"], found["state"], found["metric"], _gpu(found)),
            *(span(found["time_limit_s"]), found["deadline"] and when(found["deadline"])),
            found["title"],
        ]
        for found in competitions
    )
    print_table(("Competition", "State", "Metric", "GPU", "Time", "Deadline", "Title"), rows)


@click.group()
@json_option
def competition() -> None:
    """Notebook submissions that train on a slice and get a score."""


@competition.command("list")
@json_option
def list_() -> None:
    """Show the competitions."""
    found = connect()._records("competitions", "GET", "competitions")
    show(found, _print if found else lambda _: print("There are no open competitions."))


def _pack(folder: Path, archive: zipfile.ZipFile) -> None:
    """With the sender's own rights, links followed. Data is mostly compressed already."""

    def fail(error: OSError) -> None:
        raise error

    for part in _PARTS:
        if (folder / part).is_file():
            archive.write(folder / part, part)
        elif (folder / part).is_dir():
            for parent, _, names in os.walk(folder / part, onerror=fail, followlinks=True):
                for path in filter(Path.is_file, (Path(parent, name) for name in names)):
                    archive.write(path, path.relative_to(folder))


@competition.command()
@click.argument("folder", type=Path, metavar="DIR")
@click.option("--update", is_flag=True, help="Replace its files and rules; keep its submissions.")
@json_option
def create(folder: Path, update: bool) -> None:
    """Make a draft from a folder, whose name it takes."""
    from ..competitions.folder import check
    from ..formats.competition import CUSTOM, check_name, read

    name = check_name(Path(sending.full_path(folder)).name)
    check(folder, rules := read(folder, None, assume_higher=True))  # before gigabytes are sent
    if rules.metric == CUSTOM:
        better = "higher" if rules.higher_is_better else "lower"
        tell(f"A {better} score counts as better. To change that, set higher_is_better.")
    with tempfile.TemporaryFile() as packed:
        try:
            with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
                _pack(folder, archive)
        except (OSError, UnicodeError) as error:
            raise bad_input(f"Cannot read all of {folder}: {error}.") from None
        made = connect()._call("PUT", _path(name, f"?update={update:d}"), packed)["competition"]
    show(made, lambda found: _print([found]))
    if made["state"] == "draft":
        tell(f"Next: colloq-gpu competition open {name}")


def _check(client: Client, name: str) -> list[Record]:
    return follow(client, client._records("jobs", "POST", _path(name, "/check"), {}))


@competition.command()
@click.argument("name")
@json_option
def check(name: str) -> int:
    """Run the baseline, and wait for its score."""
    return outcome(_check(connect(), name))


@competition.command("open")
@click.argument("name")
@json_option
def open_(name: str) -> int:
    """Let people submit. It first checks the baseline, if that is due."""
    client = connect()
    try:
        opened = client._call("POST", _path(name, "/open"), {})
    except Refusal as refusal:
        if refusal.code != "baseline_due":
            raise
        if (checked := _check(client, name))[0]["state"] != "succeeded":
            tell(f"{name} stays closed, since its baseline has not scored.")
            return outcome(checked)
        opened = client._call("POST", _path(name, "/open"), {})
    show(opened["competition"], lambda found: _print([found]))
    return 0


def _send(name: str, file: Path, *, rehearsal: bool, wait: bool) -> int:
    from ..competitions.foresight import warnings

    cleaned = notebook.read(file)
    client = Client(on_warning=lambda _: None)  # the service would give the same again
    listed = client._records("competitions", "GET", "competitions")
    weights = any(found["has_weights"] for found in listed if found["name"] == name)
    for warning in warnings(cleaned, weights=weights):
        tell(f"warning: {warning}")
    body = {
        "key": os.urandom(16).hex(),
        "name": file.name,
        "notebook": cleaned,
        "rehearsal": rehearsal,
    }
    records = client._records("jobs", "POST", _path(name, "/submissions"), body, repeatable=True)
    if not wait:
        show(records, progress.print_jobs)
        return 0
    (record,) = follow(client, records)
    if record["output"] and record["started_at"] and not os.access(record["output"], os.R_OK):
        record["output"] = _fetch(client, record["id"], file)
    if rehearsal and record["state"] == "succeeded":
        tell("It wrote its answers. Their rows and columns are checked only when you submit.")
    return outcome([record])


def _fetch(client: Client, job: str, sent: Path) -> str | None:
    """A shared service keeps the executed notebook where only it can read."""
    path = Path(sending.full_path(sent)).parent / "executed" / f"{sent.stem}.{job}.ipynb"
    with suppress(Refusal, OSError):
        text = client._call("GET", f"jobs/{job}/notebook")["text"]
        path.parent.mkdir(exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
        return str(path)
    return None


@competition.command()
@click.argument("name")
@click.argument("file", type=Path)
@click.option("--wait", is_flag=True, help="Wait for the verdict.")
@json_option
def submit(name: str, file: Path, wait: bool) -> int:
    """Send a notebook to be run and scored."""
    return _send(name, file, rehearsal=False, wait=wait)


@competition.command("try")
@click.argument("name")
@click.argument("file", type=Path)
@json_option
def try_(name: str, file: Path) -> int:
    """Rehearse under the grader's slice and paths, on the open data. It costs no quota."""
    return _send(name, file, rehearsal=True, wait=True)


@competition.command()
@click.argument("name")
@click.option("--private/--public", default=None, help="Default: private once that is open.")
@click.option("--csv", "as_csv", is_flag=True, help="Print it for a spreadsheet.")
@json_option
def board(name: str, private: bool | None, as_csv: bool) -> None:
    """Show who stands where."""
    which = "" if private is None else f"?private={private:d}"
    answer = connect()._call("GET", _path(name, f"/board{which}"))

    def for_people(places: list[Record]) -> None:
        if as_csv:
            sys.stdout.buffer.write(answer["csv"].encode("utf-8-sig"))
            return
        score = "Private score" if answer["private"] else "Public score"
        rows = ([p["place"], p["user"], f"{p['score']:.6g}", p["entries"]] for p in places)
        print_table(("Place", "Name", score, "Entries"), rows)

    show(answer["board"], for_people)


@competition.command()
@click.argument("name")
@json_option
def rescore(name: str) -> int:
    """Score the kept answers again, and wait. No notebook is run."""
    client = connect()
    records = client.wait(client._records("jobs", "POST", _path(name, "/rescore"), {}))
    show(records, progress.print_jobs)
    return 1 if any(record["reason"] == "metric_failed" for record in records) else 0


@competition.command()
@click.argument("name")
@json_option
def delete(name: str) -> None:
    """Stop its runs, and delete it with its files and its board."""
    show(connect()._call("DELETE", _path(name)), lambda _: print(plain(f"Deleted {name}.")))


@competition.command()
@click.argument("folder", type=Path, metavar="DIR")
@click.argument("answers", type=Path, metavar="ANSWERS.csv")
@json_option
def score(folder: Path, answers: Path) -> None:
    """Score a file of answers against a competition's folder. It needs no service."""
    from contextlib import redirect_stdout

    from ..competitions.scoring import score

    try:
        with redirect_stdout(sys.stderr):  # a metric may print
            found = score(folder, answers)
    except ImportError as error:
        raise bad_input(
            f"Scoring needs scikit-learn and pandas ({error}). Install with [all]."
        ) from None
    show(
        found._asdict(),
        lambda both: print("Public {public:.6g}, private {private:.6g}".format(**both)),
    )
