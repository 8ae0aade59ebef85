"""Keeps a notebook's `!pip` from changing the environment that other jobs are running in.

What is already installed succeeds at once. An install into another folder is left alone.
"""

from __future__ import annotations

import sys
from typing import Any


def apply(command: Any) -> None:
    if command.__name__.endswith(".uninstall"):
        command.UninstallCommand.run = lambda self, options, args: _refuse()
        return
    run, install = command.InstallCommand.run, command.install_given_reqs

    def install_nothing(requirements: list[Any], *args: Any, **kwargs: Any) -> Any:
        if requirements:
            raise command.CommandError("These would have to be installed: " + _names(requirements))
        return install(requirements, *args, **kwargs)

    def run_offline(self: Any, options: Any, args: list[str]) -> Any:
        if options.target_dir or options.prefix_path or options.root_path:
            return run(self, options, args)
        options.no_index = True
        command.install_given_reqs = install_nothing
        try:
            return run(self, options, args)
        except Exception:
            _refuse()
            raise

    command.InstallCommand.run = run_offline


def _names(requirements: list[Any]) -> str:
    return ", ".join(str(requirement.name) for requirement in requirements)


def _refuse() -> int:
    print(
        "colloq-gpu: a notebook job does not change the Python that it shares with other jobs. "
        f"Whoever owns that Python can run `{sys.executable} -m pip ...` first. Outside a "
        "competition, you can also install with --target.",
        file=sys.stderr,
    )
    return 1
