"""Where a service keeps its things."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Refusal

SHARED_HOME = Path("/var/lib/colloq-gpu")
SHARED_SOCKET = Path("/run/colloq-gpu/service.sock")
_LONGEST_SOCKET_PATH = 100


class Home(NamedTuple):
    path: Path
    socket: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Home":
        folder = Path(os.path.abspath(os.path.expanduser(path)))
        return cls(folder, folder / "service.sock")

    @classmethod
    def find(cls, *, shared: bool) -> "Home":
        if named := os.environ.get("COLLOQ_GPU_HOME"):
            return cls.at(named)
        if shared:
            return cls(SHARED_HOME, SHARED_SOCKET)
        return cls.at(Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "colloq-gpu"))

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def store(self) -> Path:
        return self.path / "store.sqlite"

    @property
    def log(self) -> Path:
        return self.path / "service.log"

    @property
    def lock(self) -> Path:
        return self.path / "service.lock"

    @property
    def jobs(self) -> Path:
        return self.path / "jobs"

    @property
    def attempts(self) -> Path:
        """The folders that are shared with a cluster's nodes."""
        return self.path / "attempts"

    @property
    def spares(self) -> Path:
        return self.path / "spares"

    @property
    def door(self) -> Path:
        """Holds a socket that takes only tokens, and so can be shown to any server or container."""
        return self.path / "door"

    @property
    def competitions(self) -> Path:
        return self.path / "competitions"

    @property
    def open_data(self) -> Path:
        """Of open competitions, for anyone to read."""
        return self.path / "open-data"

    @property
    def uploads(self) -> Path:
        return self.path / "uploads"

    @property
    def seats(self) -> Path:
        return self.path / "seats"

    @property
    def simulated_use(self) -> Path:
        return self.path / "simulated"


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket at `path` that fits the kernel's limit of 107 bytes."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH or sys.platform != "linux":
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def require_linux() -> None:
    if sys.platform != "linux":
        raise Refusal(
            "needs_linux",
            "Jobs run on Linux only. Here you can use `colloq-gpu plan`, or reach a service on a "
            "Linux machine by setting COLLOQ_GPU_URL and COLLOQ_GPU_TOKEN.",
        )
