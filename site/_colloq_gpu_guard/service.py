"""Calls the service from inside a person's Jupyter server, with that server's own token."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

DOOR = "COLLOQ_GPU_DOOR"
TOKEN = "COLLOQ_GPU_SERVER_TOKEN"


class NoSlice(RuntimeError):
    """The service has refused. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        return [f"colloq-gpu: {self}"]  # IPython shows this in place of a framework's innards


def call(method: str, path: str, body: object = None, seconds: float = 15) -> dict[str, Any]:
    """Raises NoSlice for a refusal, and OSError if the service does not answer."""
    content = json.dumps(body or {}).encode() if method == "POST" else b""
    head = (
        f"{method} /api/{path} HTTP/1.0\r\nAuthorization: Bearer {os.environ.get(TOKEN)}\r\n"
        f"Content-Length: {len(content)}\r\n\r\n"
    )
    # By way of its folder, since a socket's path may be only 107 bytes long.
    folder = os.open(os.environ.get(DOOR, ""), os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(seconds)
            peer.connect(f"/proc/self/fd/{folder}/service.sock")
            peer.sendall(head.encode() + content)
            with peer.makefile("rb") as reply:
                text = reply.read().partition(b"\r\n\r\n")[2]
    finally:
        os.close(folder)
    try:
        answer: dict[str, Any] = json.loads(text)
    except ValueError:
        raise ConnectionResetError("the service went away") from None
    if "error" in answer:
        raise NoSlice(answer["error"]["message"])
    return answer
