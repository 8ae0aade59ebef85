"""What is wrong with a file, kept as a template and its values so that it can be translated."""

from typing import Any

from ..core.errors import Refusal, Worded

# The values that a notebook cannot choose, and that tell nothing of the test.
_HARMLESS = ("file", "wanted", "limit")


class Flaw(Worded):
    """In the answers it is the student's to mend. Whoever reads the solution changes the code."""

    def __init__(self, template: str, **values: str | int) -> None:
        super().__init__("bad_answers", template, **values)

    @property
    def veiled(self) -> dict[str, object]:
        """The values for a run on hidden files, which could copy those into its answers."""
        return {key: value if key in _HARMLESS else "…" for key, value in self.values.items()}

    def as_json(self) -> dict[str, dict[str, Any]]:
        parts = {"template": self.template, "values": self.values, "veiled": self.veiled}
        return {"error": super().as_json()["error"] | parts}


def metric_failed(message: str) -> Refusal:
    """The message is for the teacher: it may quote the solution."""
    return Refusal("metric_failed", message)
