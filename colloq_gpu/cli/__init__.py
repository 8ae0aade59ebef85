"""Private. The commands. They print, and decide nothing."""

import os
import sys
from typing import NoReturn

import click

from .. import __version__
from ..core.errors import Refusal, bad_input
from . import admin, cards, demo, jobs, plan, reservations
from .output import json_option, print_json, tell


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="colloq-gpu")
@json_option
def root() -> None:
    """Share a few GPUs between many notebooks: a slice each, capped inside, watched outside.

    Start with `colloq-gpu demo`, or `colloq-gpu run NOTEBOOK.ipynb`.
    """


for _module in (jobs, cards, reservations, plan, demo, admin):
    for _command in _module.COMMANDS:
        root.add_command(_command)


def _run(arguments: list[str]) -> int:
    try:
        return root.main(arguments, "colloq-gpu", standalone_mode=False) or 0
    except click.UsageError as error:
        if type(error).__name__ == "NoArgsIsHelpError":
            raise bad_input(error.format_message()) from None
        see = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise bad_input(f"{error.format_message()}{see}") from None
    except click.Abort:
        return 130


def main() -> NoReturn:
    arguments = sys.argv[1:]
    for stream in (
        sys.stdout,
        sys.stderr,
    ):  # a name must not fail on a terminal that lacks a letter
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        status = _run(arguments or ["--help"])
        sys.stdout.flush()
    except Refusal as refusal:
        tell(refusal.message)
        if "--json" in arguments[: (*arguments, "--").index("--")]:
            print_json(refusal.as_json())
        status = 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status)
