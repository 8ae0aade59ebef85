"""Turns plain functions into routes: who is calling, what they sent, and refusals as JSON."""

import json
import socket
import sqlite3
import struct
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from tornado import web

from ..core.errors import Refusal, bad_input, quoted
from ..formats.schema import validated
from ..formats.text import MB, in_units
from ..service.people import Person
from ..service.service import Mode, Service

_STATUS = {"not_signed_in": 401, "not_allowed": 403, "not_found": 404, "too_large": 413}
_CREDENTIALS = struct.Struct("iII")

M = TypeVar("M", bound=BaseModel)


@dataclass
class Call:
    service: Service
    person: Person
    handler: web.RequestHandler
    content: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.content or b"{}")
        except (ValueError, RecursionError):
            raise bad_input("The request's body is not JSON that can be read.") from None

    def body(self, model: type[M]) -> M:
        return validated(model, self.json(), "")

    def listed(self, name: str) -> list[str]:
        return list(filter(None, self.handler.get_query_argument(name, "").split(",")))

    def number(self, name: str, default: float, most: float) -> float:
        text = self.handler.get_query_argument(name, str(default))
        try:
            if 0 <= (number := float(text)) <= most:
                return number
        except ValueError:
            pass
        raise bad_input(f"{name} should be a number from 0 to {most}, not {quoted(text)}.")


Action = Callable[..., Awaitable[dict[str, Any]]]


class Route(NamedTuple):
    method: str
    path: str  # each {} is one part of the path, and an argument of the action
    action: Action
    most_bytes: int


ROUTES: list[Route] = []


def route(method: str, path: str, most_bytes: int = MB) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        ROUTES.append(Route(method, path, action, most_bytes))
        return action

    return register


def caller(service: Service, handler: web.RequestHandler) -> Person:
    """Known by a token, or on the unix socket by their uid."""
    kind, _, token = handler.request.headers.get("Authorization", "").partition(" ")
    if kind.lower() in ("bearer", "token") and (
        name := service.store.tokens.user_of(token.strip())
    ):
        return service.people.named(name)
    peer = handler.request.connection.stream.socket  # type: ignore[union-attr]
    if not token and peer and peer.family == socket.AF_UNIX:
        raw = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return service.people.of_uid(*_CREDENTIALS.unpack(raw)[1:])
    raise Refusal(
        "not_signed_in",
        f"{'That token is not valid' if token else 'This needs a token'}. An admin makes one with "
        "`colloq-gpu token add NAME`; set COLLOQ_GPU_TOKEN to it.",
    )


@web.stream_request_body  # so that a stranger or a huge body is refused before it is read
class _Handler(web.RequestHandler):
    def initialize(self, service: Service, routes: dict[str, Route]) -> None:
        self._service = service
        self._routes = routes
        self._chunks: list[bytes] = []

    def prepare(self) -> None:
        self._person = caller(self._service, self)
        if not (found := self._routes.get(self.request.method or "")):
            raise Refusal("not_found", f"There is no {self.request.method} at this address.")
        self._route = found
        length = self.request.headers.get("Content-Length", "0")
        if len(length) > 18 or (length.isdecimal() and int(length) > found.most_bytes):
            limit = in_units(found.most_bytes)
            raise Refusal("too_large", f"The request is larger than {limit}, the limit.")
        self.request.connection.set_max_body_size(found.most_bytes)  # type: ignore[union-attr]

    def data_received(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    async def _act(self, *parts: str) -> None:
        self._service.last_used = time.monotonic()
        call = Call(self._service, self._person, self, b"".join(self._chunks))
        self.finish(await self._route.action(call, *parts))

    get = post = delete = _act

    def compute_etag(self) -> None:
        return None

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, Refusal | web.HTTPError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        status, refusal = as_refusal(details.get("exc_info", (None, None))[1], self._service)
        self.set_status(status)
        self.finish(refusal.as_json())


def as_refusal(error: BaseException | None, service: Service) -> tuple[int, Refusal]:
    if isinstance(error, Refusal):
        return _STATUS.get(error.code, 400), error
    if isinstance(error, web.HTTPError):
        return error.status_code, bad_input(f"The request was not understood ({error}).")
    if isinstance(error, sqlite3.OperationalError):
        return 503, Refusal(
            "store_unwritable",
            f"The service could not write to its store ({error}), so nothing was changed. "
            f"Make room on the disk that holds {service.home.path}, and try again.",
        )
    where = service.home.log if service.mode is Mode.ON_DEMAND else "its log"
    return 500, Refusal("internal_error", f"The service failed. The admin can see why in {where}.")


class _Health(web.RequestHandler):
    def get(self) -> None:
        self.finish({"status": "ok"})


def application(service: Service) -> web.Application:
    by_path: dict[str, dict[str, Route]] = defaultdict(dict)
    for found in ROUTES:
        by_path[found.path.replace("{}", "([^/]+)")][found.method] = found
    rules: list[Any] = [("/health", _Health)]
    rules += [(path, _Handler, {"service": service, "routes": r}) for path, r in by_path.items()]
    rules.append((".*", _Handler, {"service": service, "routes": {}}))
    return web.Application(rules, log_function=lambda _: None)
