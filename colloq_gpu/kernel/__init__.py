"""Private. The words of `%gpuslice` that need this package. The guard's `magic` finds them."""

from .. import _guard

_guard.load()
