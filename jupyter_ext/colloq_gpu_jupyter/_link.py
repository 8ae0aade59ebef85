"""Calls the service from an event loop that must never wait for it."""

import asyncio
import logging
from typing import Any

from colloq_gpu.connection import Connection

_PATIENCE_S = 3  # for a service that is restarting

log = logging.getLogger("colloq_gpu")


async def call(method: str, path: str, body: object = None) -> dict[str, Any]:
    """Raises Refusal, with the code `unreachable` if the service does not answer."""
    connection = Connection(None, None, None, log.warning)
    connection.accept_any_settings()
    connection.patience_s = _PATIENCE_S
    return dict(await asyncio.to_thread(connection.call, method, f"/api/{path}", body))
