"""Gives JAX its slice, taken as it is needed, in place of 75% of the card at once."""

from __future__ import annotations

import os
from functools import wraps
from typing import Any

import _colloq_gpu_guard as guard

from . import driver, explain, notice, room, visible
from .hooks import unheld
from .language import _

_NAME = "JAX"
_FRACTION, _OLD_FRACTION = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_BOUNDED_ALLOCATORS = ("default", "bfc")


def apply(bridge: Any) -> None:
    client, platforms = bridge.xla_client, bridge.config.jax_platforms
    read_options, make_client = client.generate_pjrt_gpu_plugin_options, client.make_c_api_client
    discover, factories = bridge._discover_and_register_pjrt_plugins, bridge._backend_factories

    def wants_card() -> bool:
        named = {name.strip() for name in (platforms.value or "cuda").split(",")}
        return bool(named & {"cuda", "gpu"}) and not visible.hidden()

    def held() -> int:
        stats = bridge._backends["cuda"].local_devices()[0].memory_stats()
        return int(stats.get("pool_bytes") or stats["peak_bytes_in_use"])

    @wraps(discover)
    def discover_and_take() -> None:
        # Not while the client is made: JAX would keep the CPU for good after a refusal or Ctrl-C.
        discover()
        if not bridge._backends and "cuda" in factories and wants_card():
            guard.slice_cap()

    @wraps(read_options)
    def read_capped_options(*args: Any, **kwargs: Any) -> Any:
        if os.environ.get(_FRACTION):  # with both names set, JAX falls back to the CPU
            os.environ.pop(_OLD_FRACTION, None)
        options = read_options(*args, **kwargs)
        return _capped(options, guard.cap_mib) if wants_card() else options

    @wraps(make_client)
    def make_capped_client(plugin_name: str, options: Any = None, *args: Any, **kwargs: Any) -> Any:
        if plugin_name == "cuda" and wants_card():
            options = _capped(options or {}, room.enter(_NAME, room.Tenant(held)))
        return make_client(plugin_name, options, *args, **kwargs)

    bridge._discover_and_register_pjrt_plugins = discover_and_take
    client.generate_pjrt_gpu_plugin_options = read_capped_options
    client.make_c_api_client = make_capped_client
    if error := getattr(getattr(bridge, "_jax", None), "JaxRuntimeError", None):
        explain.add_note_to(error)


def _capped(options: dict[str, Any], most_mib: int | None) -> dict[str, Any]:
    if not most_mib:
        return options
    options = {**options, "preallocate": False}
    if (allocator := options.get("allocator", "default")) not in _BOUNDED_ALLOCATORS:
        text = _("JAX's allocator {name} cannot be held to a slice; using the default one.")
        notice(text.format(name=allocator))
        options["allocator"] = "default"
    if not (total_mib := driver.total_mib()):
        unheld("jax", _("the driver does not say how much memory the card has"))
        return options
    most = min(1.0, most_mib / total_mib)
    wanted = float(options.get("memory_fraction", most))
    if wanted > (guard.cap_mib or 0) / total_mib:
        text = _("{library}'s limit of {wanted} MiB is more than this slice has; using {most}.")
        notice(text.format(library=_NAME, wanted=round(wanted * total_mib), most=most_mib))
    return {**options, "memory_fraction": min(wanted, most)}
