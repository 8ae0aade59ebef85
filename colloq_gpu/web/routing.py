"""A route is a plain function from a call to a reply. `handler.py` does the rest."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import BaseModel

from ..core.errors import bad_input, quoted
from ..formats.schema import validated
from ..formats.text import MB, shallow, too_deep
from ..service.people import Person
from ..service.service import Service

if TYPE_CHECKING:
    from .handler import Handler

M = TypeVar("M", bound=BaseModel)


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


@dataclass
class Call:
    service: Service
    person: Person
    handler: "Handler"
    content: IO[bytes]
    peer: Peer | None
    began: float  # when its first line arrived

    def json(self) -> Any:
        try:
            return shallow(json.loads(self.content.read() or b"{}"), "The request's body")
        except RecursionError:
            raise too_deep("The request's body") from None
        except ValueError:
            raise bad_input("The request's body is not JSON that can be read.") from None

    def body(self, model: type[M]) -> M:
        return validated(model, self.json(), "")

    def listed(self, name: str) -> list[str]:
        return list(filter(None, self.handler.get_query_argument(name, "").split(",")))

    def number(self, name: str, default: float, most: float) -> float:
        text = self.handler.get_query_argument(name, str(float(default)))
        try:
            if 0 <= (number := float(text)) <= most:
                return number
        except ValueError:
            pass
        raise bad_input(f"{name} should be a number from 0 to {most}, not {quoted(text)}.")


@dataclass
class Document:
    """A reply that is not JSON."""

    content: bytes | Path = b""
    type: str = "text/html; charset=utf-8"
    headers: dict[str, str] = field(default_factory=dict)
    status: int = 200


def redirect(location: str) -> Document:
    return Document(headers={"Location": location}, status=303)


Action = Callable[..., Awaitable[dict[str, Any] | Document]]
A = TypeVar("A", bound=Action)


class Route(NamedTuple):
    method: str
    path: str  # each {} is one part of the path, and an argument of the action
    action: Action
    most_bytes: int
    upload: bool = False  # an admin's, too large for memory, so its body goes to a file
    paced: bool = False  # one person may call it only so often
    logged: bool = True  # in the log of changes, unless it is a GET
    public: bool = False


ROUTES: list[Route] = []


def route(method: str, path: str, most_bytes: int = MB, **traits: bool) -> Callable[[A], A]:
    def register(action: A) -> A:
        ROUTES.append(Route(method, path, action, most_bytes, **traits))
        return action

    return register
