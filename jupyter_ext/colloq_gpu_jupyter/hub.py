"""`configure(c)`, for the last line of `jupyterhub_config.py`."""

import asyncio
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

from jupyterhub.app import JupyterHub
from traitlets.config.loader import Config, LazyConfigValue
from traitlets.utils.importstring import import_item

from colloq_gpu import Refusal
from colloq_gpu.connection import Connection

from ._clusters import take_only_ports
from ._link import call, log
from .spawner import GPUSpawnerMixin

SERVICE = "colloq-gpu"

_tasks: set[asyncio.Task[None]] = set()


def configure(c: Config) -> None:
    """Put the GPU form in front of the Hub's spawner, and connect the service.

    The service is found as the commands find it. If it does not answer, the Hub still starts, and
    servers start without a GPU until it does.
    """
    c.JupyterHub.spawner_class = _with_mixin(c.JupyterHub.get("spawner_class", "default"))
    if "batchspawner.api" in sys.modules:
        take_only_ports()
    connection = Connection(None, None, None, log.warning)
    connection.patience_s = 10
    try:
        link = connection.call("POST", "/api/hub", {})
    except Refusal as refusal:
        log.error("colloq-gpu: %s Then restart the Hub.", refusal)
        return
    service = {"name": SERVICE, "api_token": link["api_token"], "display": bool(link["url"])}
    if link["url"]:  # it serves the console, which the Hub then shows under its own address
        service |= {"url": link["url"], "oauth_no_confirm": True}
        everyone = next((r for r in _listed(c, "load_roles") if r["name"] == "user"), {})
        scopes = [*everyone.get("scopes", ["self"]), f"access:services!service={SERVICE}"]
        _put(c, "load_roles", {**everyone, "name": "user", "scopes": scopes})
    _put(c, "services", service)
    scopes = ["list:users", "read:users:name", "read:users:groups", "read:servers"]
    _put(c, "load_roles", {"name": SERVICE, "services": [SERVICE], "scopes": scopes})
    with suppress(RuntimeError):  # no event loop: no Hub is starting
        _tasks.add(asyncio.get_running_loop().create_task(_say_where_the_hub_is()))


async def _say_where_the_hub_is() -> None:
    """The Hub works that out only after it has read its configuration."""
    app = JupyterHub.instance()
    while not getattr(app, "hub", None):
        await asyncio.sleep(0.1)
    with suppress(Refusal):
        await call("POST", "hub", {"api_url": app.hub.api_url, "base_url": app.base_url})


def _with_mixin(named: str | type) -> type:
    if isinstance(named, str):
        registered = entry_points(group="jupyterhub.spawners", name=named.lower())
        spawner: type = next(iter(registered)).load() if registered else import_item(named)
    else:
        spawner = named
    if issubclass(spawner, GPUSpawnerMixin):
        return spawner
    return type(f"GPU{spawner.__name__}", (GPUSpawnerMixin, spawner), {"__module__": __name__})


def _listed(c: Config, setting: str) -> list[dict[str, Any]]:
    """Whether the admin has set the list, appended to it, or left it alone."""
    present = getattr(c.JupyterHub, setting)
    return list(present.get_value([]) if isinstance(present, LazyConfigValue) else present)


def _put(c: Config, setting: str, entry: dict[str, Any]) -> None:
    c.JupyterHub[setting] = [*(e for e in _listed(c, setting) if e["name"] != entry["name"]), entry]
