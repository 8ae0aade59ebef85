"""Puts the guard's words into the language that COLLOQ_GPU_LANGUAGE names, or else English."""

from __future__ import annotations

import os

LANGUAGE = "COLLOQ_GPU_LANGUAGE"
_FOLDER = os.path.join(os.path.dirname(__file__), "locale")


def _(text: str) -> str:
    """Write `_("English with {named} fields").format(...)`, so that it can be extracted."""
    if not (language := os.environ.get(LANGUAGE, "").strip()):
        return text
    import gettext  # only now: the guard starts with every Python in a slice

    try:
        return gettext.translation("colloq_gpu", _FOLDER, [language]).gettext(text)
    except Exception:  # a missing or damaged catalogue must not hide the message
        return text
