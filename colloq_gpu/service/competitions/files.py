"""A competition's folder in the service's home. All of this blocks, so it runs in a thread."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from ...competitions.folder import unpack
from ...core.errors import bad_input, quoted
from ...system.files import make_folder

SINGLE_FILES = ("solution.csv", "baseline.ipynb", "metric.py")
DATA_FOLDERS = ("data", "hidden")
PARTS = ("competition.toml", *SINGLE_FILES, *DATA_FOLDERS)


class Folder(NamedTuple):
    path: Path

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def has_hidden(self) -> bool:
        return (self.path / "test").is_dir()

    @property
    def test(self) -> Path:
        """What a submission reads: the data, with hidden files in place of their namesakes."""
        return self.path / "test" if self.has_hidden else self.data

    def run(self, claim_id: int) -> Path:
        return self.path / "runs" / str(claim_id)

    def answers(self, claim_id: int) -> Path:
        return self.run(claim_id) / "submission.csv"


def link_tree(source: Path, target: Path) -> None:
    """Hard links cost no room, however large the data."""

    def link(file: str, name: str) -> None:
        Path(name).unlink(missing_ok=True)
        os.link(file, name)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


def draft_from(current: Path, draft: Path) -> None:
    """A copy to change, so that a refusal leaves the competition as it was."""
    for part in PARTS:
        if (current / part).is_dir():
            link_tree(current / part, draft / part)
        elif (current / part).exists():
            os.link(current / part, draft / part)


def put(draft: Path, part: str, name: str, upload: Path) -> None:
    """A zip replaces a whole folder of data, and any other file joins it."""
    if part in SINGLE_FILES:
        target = draft / part
    elif part not in DATA_FOLDERS:
        raise bad_input(
            f"{quoted(part)} is no part of a competition. Choose from: {', '.join(PARTS[1:])}."
        )
    elif name.lower().endswith(".zip"):
        shutil.rmtree(draft / part, ignore_errors=True)
        unpack(upload, draft / part)
        return
    elif (
        "/" in name or name in ("", ".", "..") or not name.isprintable() or len(name.encode()) > 255
    ):
        raise bad_input(f"{quoted(name)} cannot name a file. Rename it.")
    else:
        make_folder(draft / part, 0o755)
        target = draft / part / name
    target.unlink(missing_ok=True)
    os.link(upload, target)


def finish(draft: Path) -> None:
    """Make it readable inside a sandbox, and lay the hidden files over the data."""
    for folder, _, names in os.walk(draft):
        os.chmod(folder, 0o755)
        for name in names:
            os.chmod(os.path.join(folder, name), 0o644)
    if (draft / "hidden").is_dir() and any((draft / "hidden").iterdir()):
        try:
            for part in DATA_FOLDERS:
                if (draft / part).is_dir():
                    link_tree(draft / part, draft / "test")
        except OSError:
            raise bad_input(
                "A name is a file in data/ and a folder in hidden/, or the reverse."
            ) from None


def swap_in(draft: Path, folder: Path, old: Path) -> None:
    """Renames only, so it is quick enough for the event loop, where no run can start meanwhile."""
    make_folder(folder, 0o755)
    for part in (*PARTS, "test", "data.zip"):
        if (folder / part).exists():
            (folder / part).rename(old / part)
        if (draft / part).exists():
            (draft / part).rename(folder / part)


def publish(data: Path, public: Path) -> None:
    shutil.rmtree(public, ignore_errors=True)
    link_tree(data, public)


def zipped_data(folder: Folder) -> Path:
    """Made when it is first asked for."""
    if not (path := folder.path / "data.zip").exists():
        os.replace(
            shutil.make_archive(str(folder.path / ".data"), "zip", folder.path, "data"), path
        )
    return path
