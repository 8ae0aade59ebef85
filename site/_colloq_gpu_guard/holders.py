"""Finds the card memory that a Python object keeps alive. It imports and starts no library."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_MOST_OBJECTS = 200_000  # for each variable, so that a huge list of text cannot stall a cell
_PLAIN = (str, bytes, int, float, bool, type(None))
_TF = (("framework.ops", "EagerTensor"), ("ops.variables", "Variable"))
_NOT_ENTERED = (type, ModuleType, CodeType)


def blocks_of(root: object, outside: Iterable[object] = ()) -> dict[Any, int]:
    """Bytes by each block's identity, so that views of one block count once.

    `outside` are objects, such as the shell, through which everything could be reached.
    """
    blocks: dict[Any, int] = {}
    seen = {id(thing): thing for thing in outside}
    ahead = [root]
    while ahead and len(seen) < _MOST_OBJECTS:
        thing = ahead.pop()
        if id(thing) in seen or issubclass(type(thing), _NOT_ENTERED):
            continue
        seen[id(thing)] = thing
        with suppress(Exception):  # such as a deleted array, or a tensor that has no storage
            blocks.update(_own_blocks(thing))
        with suppress(Exception):
            ahead += (part for part in _parts(thing) if type(part) not in _PLAIN)
    return blocks


def _is(thing: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and issubclass(type(thing), kind)


def _own_blocks(thing: Any) -> dict[Any, int]:
    if _is(thing, "torch", "Tensor") and thing.is_cuda:
        storage = thing.untyped_storage()
        return {storage.data_ptr(): storage.nbytes()}
    if _is(thing, "cupy", "ndarray"):
        return {thing.data.mem.ptr: thing.data.mem.size}
    if _is(thing, "jax._src.array", "ArrayImpl") and not thing.is_deleted():
        on_card = any(device.platform == "gpu" for device in thing.devices())
        return {("jax", id(thing)): thing.nbytes} if on_card else {}
    of_tensorflow = any(_is(thing, f"tensorflow.python.{place}", name) for place, name in _TF)
    if of_tensorflow and "GPU:" in thing.device and thing.dtype.name != "resource":
        return {("tensorflow", id(thing)): thing.shape.num_elements() * thing.dtype.size}
    return {}


def _parts(thing: Any) -> Iterable[object]:
    if type(thing) is FrameType:  # its callers and its module are not its to keep
        return () if thing.f_locals is thing.f_globals else list(thing.f_locals.values())
    if type(thing) is FunctionType:
        return [thing.__closure__, thing.__defaults__]
    if _is(thing, "torch", "Tensor"):
        return [thing.grad] if thing.is_leaf else []
    if type(thing) is dict and "__builtins__" in thing:  # a module's variables
        return ()
    return gc.get_referents(thing)
