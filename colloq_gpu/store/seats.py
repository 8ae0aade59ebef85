"""A seat is one person in Jupyter. All of their servers share its home card and its slice."""

import json
import secrets
from dataclasses import asdict, dataclass, field

from ..system.accounts import Account
from ..system.processes import Process
from .database import Database


@dataclass
class Server:
    name: str
    token_hash: str
    since: float
    has_gpu: bool
    holds: bool = False  # it was started with a slice, which stays while it runs
    limit_s: float | None = None
    reservation: str | None = None
    on_hub: bool = True
    process: Process | None = None
    cgroup: str | None = None


@dataclass
class Seat:
    user: str
    # Both are for life, since a container that is started again keeps its variables and mounts.
    mark: str = field(default_factory=lambda: secrets.token_hex(24))
    folder: str = field(default_factory=lambda: secrets.token_hex(12))
    account: Account | None = None
    groups: list[str] = field(default_factory=list)
    language: str | None = None
    home: str | None = None
    servers: dict[str, Server] = field(default_factory=dict)
    takers: set[Process] = field(default_factory=set)
    resting: set[Process] = field(default_factory=set)  # kernels that are running no cell


class Seats:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, seat: Seat) -> None:
        stored = json.dumps(asdict(seat), default=sorted)
        self._db.put("seats", "user", user=seat.user, seat=stored)

    def all(self) -> dict[str, Seat]:
        return {user: _load(text) for user, text in self._db.run("SELECT user, seat FROM seats")}


def _load(text: str) -> Seat:
    stored = json.loads(text)
    for name, server in stored["servers"].items():
        process = server["process"] and Process(*server["process"])
        stored["servers"][name] = Server(**server | {"process": process})
    for key in ("takers", "resting"):
        stored[key] = {Process(*process) for process in stored[key]}
    return Seat(**stored | {"account": stored["account"] and Account(*stored["account"])})
