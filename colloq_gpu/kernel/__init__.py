"""Private. `%gpuslice` in full, for kernels that have this package."""

from typing import Any

from .. import _guard

_guard.load()


def register(shell: Any) -> None:
    from _colloq_gpu_guard import status
    from _colloq_gpu_guard.magic import refuse_arguments

    def gpuslice(line: str) -> None:
        """Show this kernel's GPU slice: card, size, cap, use, peak and time left."""
        refuse_arguments(line)
        held = status.read(fresh=True)
        if held is None or not hasattr(shell, "kernel"):  # a terminal draws no widgets
            print(status.as_text(held))
            return
        from .gauge import bundle

        shell.display_pub.publish(bundle(held))

    shell.register_magic_function(gpuslice, "line")
