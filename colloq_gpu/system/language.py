"""English and Russian. The catalogue lies with the guard, which needs it where we are absent."""

import gettext
import os
from collections.abc import Callable
from functools import cache

from .. import _guard
from ..core.errors import Refusal

LANGUAGES = ("en", "ru")
CATALOGUES = os.path.join(_guard.SITE, "_colloq_gpu_guard", "locale")


@cache
def translator(language: str | None) -> Callable[[str], str]:
    chosen = language if language in LANGUAGES else "en"
    return gettext.translation("colloq_gpu", CATALOGUES, [chosen or "en"], fallback=True).gettext


def preferred(accept_language: str) -> str:
    """From a browser's header, which lists its languages best first."""
    wanted = (entry.strip()[:2].lower() for entry in accept_language.split(","))
    return next((language for language in wanted if language in LANGUAGES), "en")


def translated(refusal: Refusal, language: str | None) -> str:
    """One that the catalogue lacks stays in English: those are for admins and programs."""
    if template := getattr(refusal, "template", None):
        return translator(language)(template).format(**vars(refusal)["values"])
    return translator(language)(refusal.message)
