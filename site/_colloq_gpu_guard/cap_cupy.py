"""Limits CuPy's memory pools: the default one, and any that a notebook makes for itself."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from . import MIB, explain, notice, room
from .language import _

_NAME = "CuPy"


def apply(cupy: Any) -> None:
    Pool, current_device = cupy.cuda.MemoryPool, cupy.cuda.runtime.getDevice
    allocate, set_limit, get_limit = Pool.malloc, Pool.set_limit, Pool.get_limit
    old_default = cupy._default_memory_pool
    pools: WeakSet[Any] = WeakSet()  # those that have allocated
    left: list[int | None] = []  # in MiB, once the slice is taken

    def fit(left_mib: int | None) -> None:
        left[:] = [left_mib]
        for pool in list(pools):
            if left_mib and (wanted := pool.wanted.get(current_device())) is not None:
                most = max(1, left_mib * MIB - held() + pool.total_bytes())
                set_limit(pool, size=min(wanted or most, most))

    def held() -> int:
        return sum(pool.total_bytes() for pool in list(pools))

    def trim() -> None:
        for pool in list(pools):
            pool.free_all_blocks()

    def note_wish(pool: Any) -> None:
        wanted = pool.wanted[current_device()] = get_limit(pool)
        if left[0] and wanted > left[0] * MIB:
            text = _("{library}'s limit of {wanted} MiB is more than this slice has; using {most}.")
            notice(text.format(library=_NAME, wanted=wanted // MIB, most=left[0]))
        fit(left[0])

    class MemoryPool(Pool):  # type: ignore[misc,valid-type]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.wanted: dict[int, int] = {}  # the user's own limit by device; 0 is none

        def malloc(self, size: int) -> Any:
            if not left:
                left.append(room.enter(_NAME, room.Tenant(held, fit, trim)))
            if current_device() not in self.wanted:
                pools.add(self)
                note_wish(self)
            return allocate(self, size)

        def set_limit(self, *args: Any, **kwargs: Any) -> None:
            set_limit(self, *args, **kwargs)
            if current_device() in self.wanted:
                note_wish(self)

    MemoryPool.__doc__, MemoryPool.__qualname__ = Pool.__doc__, Pool.__qualname__
    default = MemoryPool()
    if cupy.cuda.get_allocator() == old_default.malloc:
        cupy.cuda.set_allocator(default.malloc)
    cupy._default_memory_pool, cupy.cuda.MemoryPool = default, MemoryPool
    explain.add_note_to(cupy.cuda.memory.OutOfMemoryError)
