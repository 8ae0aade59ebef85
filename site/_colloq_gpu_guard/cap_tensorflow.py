"""Gives TensorFlow, and so Keras, a memory limit in place of nearly the whole card.

The limit goes into the configuration on its way from Python to TensorFlow's runtime. Set any
earlier, as a logical device, it would make a notebook's `set_memory_growth` raise.
"""

from __future__ import annotations

from functools import wraps
from importlib import import_module
from typing import Any

from . import driver, explain, notice, room
from .hooks import unheld
from .language import _

_NAME = "TensorFlow"


def apply(tensorflow: Any) -> None:
    eager, context = _inner("pywrap_tfe"), _inner("eager.context")
    sessions, devices = _inner("client.pywrap_tf_session"), _inner("client.device_lib")
    configure, new_session = eager.TFE_ContextOptionsSetConfig, sessions.TF_NewSessionOptions
    list_devices, Config = devices.list_local_devices, context.config_pb2.ConfigProto
    given: list[int | None] = []  # a process makes its allocator once, with the first limit

    def held() -> int:
        if not context.context()._initialized:
            return 0
        return int(context.context().get_memory_info("GPU:0")["peak"])  # its pool never shrinks

    def capped(theirs: Any) -> Any:
        try:
            config = Config.FromString(theirs.SerializeToString()) if theirs else Config()
            cards = _cards_used(config, len(context.context().list_physical_devices("GPU")))
        except Exception as error:
            unheld("tensorflow", error)
            return theirs
        if cards and not given:
            given.append(room.enter(_NAME, room.Tenant(held)))
        if not cards or given[0] is None:
            return theirs
        try:
            _limit(config.gpu_options, cards, given[0])
        except Exception as error:
            unheld("tensorflow", error)
            return theirs
        return config

    def configure_capped(options: Any, serialised: bytes) -> Any:
        return configure(options, capped(Config.FromString(serialised)).SerializeToString())

    @wraps(new_session)
    def new_capped_session(target: Any = None, config: Any = None) -> Any:
        return new_session(target=target, config=capped(config))

    @wraps(list_devices)
    def list_capped_devices(session_config: Any = None) -> Any:
        """It reads like a question, but it makes the allocator that later work goes on using."""
        return list_devices(capped(session_config or context.context().config))

    eager.TFE_ContextOptionsSetConfig = configure_capped
    sessions.TF_NewSessionOptions = new_capped_session
    devices.list_local_devices = list_capped_devices
    explain.add_note_to(tensorflow.errors.ResourceExhaustedError)


def _inner(name: str) -> Any:
    return import_module(f"tensorflow.python.{name}")


def _cards_used(config: Any, present: int) -> int:
    named = config.gpu_options.visible_device_list
    visible = min(present, len(named.split(","))) if named else present
    return int(min(visible, config.device_count.get("GPU", visible)))


def _limit(options: Any, cards: int, most_mib: int) -> None:
    fraction, per_card = (
        options.per_process_gpu_memory_fraction,
        options.experimental.virtual_devices,
    )
    wanted_mib = fraction * (driver.total_mib() or 0) if fraction else 0
    options.ClearField("per_process_gpu_memory_fraction")  # it is refused beside a limit
    options.allow_growth = True  # or it takes the whole limit at once, and leaves others nothing
    while len(per_card) < cards:
        per_card.add()
    for card in per_card:
        limits = list(card.memory_limit_mb) or [wanted_mib or most_mib]
        if (wanted := sum(limits)) > most_mib:
            text = _("{library}'s limit of {wanted} MiB is more than this slice has; using {most}.")
            notice(text.format(library=_NAME, wanted=round(wanted), most=most_mib))
            limits = [max(1, int(limit / wanted * most_mib)) for limit in limits]
        card.memory_limit_mb[:] = limits
