"""Takes the one file that a sandbox was run for. Nothing in its folder is trusted."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..core.reasons import End, Reason, because
from ..formats.text import MB
from ..system.files import once_there_is_room, write_atomically
from .verdicts import one_line

MOST_KEPT_BYTES = 64 * MB
_MOST_NAMES = 10
_MOST_DEPTH = 4
_MOST_LOOKED_AT = 10_000


def keep(out: int, name: str, target: Path) -> Reason | None:
    """`out` is the folder's descriptor. Every process of the run must have ended."""
    case: dict[str, str] = {}
    try:
        found = os.stat(name, dir_fd=out, follow_symlinks=False)
        if not stat.S_ISREG(found.st_mode):
            case = {"case": "not_a_file"}
        elif found.st_size > MOST_KEPT_BYTES:
            case = {"case": "too_large"}
        else:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(name, flags, dir_fd=out), "rb") as file:
                return _save(file.read(MOST_KEPT_BYTES), target)
    except FileNotFoundError:
        pass
    except OSError:  # it has taken away our permission
        case = {"case": "not_a_file"}
    written = islice(_walk(out, "", _MOST_DEPTH), _MOST_LOOKED_AT)
    others = [path for path in written if path.lower().endswith(".csv") and path != name]
    others.sort(key=lambda path: (path.count("/"), path))
    names = [one_line(path) for path in others[:_MOST_NAMES]]
    return because(End.NO_OUTPUT_FILE, keep=name, found=names, **case)


def _save(content: bytes, target: Path) -> Reason | None:
    try:
        once_there_is_room(lambda: write_atomically(target, content, durable=True))
    except OSError as error:
        return because(End.OUTPUT_UNSAVED, path=str(target), error=error.strerror)
    return None


def _walk(folder: int, prefix: str, depth: int) -> Iterator[str]:
    """Files before folders, and none of what is mounted there."""
    with suppress(OSError):
        with os.scandir(folder) as listing:
            entries = list(islice(listing, _MOST_LOOKED_AT))
        entries.sort(key=lambda entry: entry.is_dir(follow_symlinks=False))
        for entry in entries:
            found = entry.stat(follow_symlinks=False)
            if found.st_dev != os.fstat(folder).st_dev:
                continue
            if stat.S_ISREG(found.st_mode):
                yield prefix + entry.name
            elif stat.S_ISDIR(found.st_mode) and depth:
                yield f"{prefix}{entry.name}/"  # so that empty folders count as looked at
                inner = os.open(entry.name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder)
                try:
                    yield from _walk(inner, f"{prefix}{entry.name}/", depth - 1)
                finally:
                    os.close(inner)
