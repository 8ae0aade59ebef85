"""All the checks, in the order in which one builds on another."""

import os
import time
from collections.abc import Iterator

from ..backends import sandbox
from ..core.errors import Refusal
from ..formats import settings as settings_file
from ..formats.settings import Settings
from ..system.home import SHARED_SOCKET, Home
from . import cards, on_card, pythons
from .findings import Finding, failed, not_run, passed, warning


def run(python: str, proof: on_card.Wishes | None) -> Iterator[Finding]:
    began = time.monotonic()
    home = Home.find(shared=SHARED_SOCKET.parent.exists())
    settings, finding = _settings(home)
    yield finding
    found = cards.examine(settings, home)
    yield from found.findings
    yield from pythons.examine(settings, python, found.usable)
    yield _sandbox(settings)
    if proof:
        yield from on_card.prove(settings, found.usable, python, proof, began)


def _settings(home: Home) -> tuple[Settings, Finding]:
    """Where they are bad, the other checks go on with the defaults."""
    check = "settings"
    try:
        settings = settings_file.load(home.config, os.environ)
    except Refusal as refusal:
        remedy = "Correct that. Until then no service starts, and these checks use the defaults."
        return Settings(), failed(check, refusal.message, remedy)
    except OSError as error:
        why = f"Cannot read {home.config}: {error.strerror}. These checks use the defaults."
        return Settings(), not_run(check, why, "Run this as the service's owner.")
    if home.config.exists():
        return settings, passed(check, f"{home.config} and the variables are valid.")
    return settings, passed(check, f"The variables are valid, and there is no {home.config}.")


def _sandbox(settings: Settings) -> Finding:
    check, found = "sandbox", sandbox.examine()
    if not found.available:
        # Only competitions need it, and giving them cards says that there will be some.
        verdict = warning if settings.submission_cards == () else failed
        return verdict(check, f"Submissions cannot run in it: {found.cause}.", found.remedy)
    if found.unenforced:
        return warning(
            check,
            f"It works, but the kernel does not limit these in it: {', '.join(found.unenforced)}.",
            "Run the service as root, or in a systemd unit with Delegate=yes.",
        )
    return passed(check, "A command ran in it, with RAM, CPUs and processes limited.")
