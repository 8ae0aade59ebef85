"""A node's report, as the service reads it. The job itself could have written it."""

import signal
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from ..core.reasons import End, Reason, because
from ..core.words import veiled, words
from ..runner.verdicts import one_line

MOST_REPORT_BYTES = 64 << 10

# A notebook can ask torch for petabytes, and its report is still good.
Figure = Annotated[int, Field(ge=0), AfterValidator(lambda figure: min(figure, 1 << 30))]
Line = Annotated[str, AfterValidator(one_line)]
# Only the service and the cluster can say any other.
_OF_A_RUNNER = (
    *(End.CELL_ERROR, End.EXIT_CODE, End.KERNEL_DIED, End.TIMED_OUT, End.GPU_OUT_OF_MEMORY),
    *(End.HOST_OUT_OF_MEMORY, End.OVER_SLICE, End.START_FAILED, End.BAD_IMAGE, End.DISK_FULL),
    *(End.OUTPUT_UNSAVED, End.RUNNER_DIED, End.NO_OUTPUT_FILE),
)


class Ending(BaseModel):
    """Of its texts, `veiled` knows each. So a run that reads hidden files cannot quote them."""

    code: End
    case: Annotated[str, Field(pattern="^[a-z_]{1,20}$")] | None = None
    error: Line | None = None
    kind: Line | None = None
    found: Annotated[list[Line], Field(max_length=10)] | None = None
    signal: str | None = None
    status: Annotated[int, Field(ge=-255, le=255)] | None = None
    cell: Figure | None = None
    card: Figure | None = None
    used_mib: Figure | None = None
    slice_mib: Figure | None = None
    ram_mib: Figure | None = None
    disk_mib: Figure | None = None
    asked_mib: Figure | None = None
    free_mib: Figure | None = None
    held_mib: Figure | None = None
    allowed_mib: Figure | None = None

    def reason(self, **known: object) -> Reason:
        """`known` are the values that the service has itself."""
        values = self.model_dump(exclude={"code"}, exclude_none=True) | known
        later = {}
        if self.code is End.GPU_OUT_OF_MEMORY:  # the verdict says whose fault, and adds the slice
            values.pop("case", None)
            later = {"slice_mib": 0, "cap_mib": 0}
        if self.signal and self.signal not in signal.Signals.__members__:
            values["signal"] = "?"
        try:
            for shown in (reason := Reason(self.code, values), veiled(reason)):
                words(shown.adding(**later), 0, str)
        except (KeyError, TypeError):
            return because(End.RUNNER_DIED)
        return reason if self.code in _OF_A_RUNNER else because(End.RUNNER_DIED)


class Report(BaseModel):
    cards: Annotated[list[Figure], Field(max_length=64)]
    card_mib: Figure | None
    cardless: bool
    layers: Annotated[list[Literal["guard", "watchdog"]], Field(max_length=2)]
    used_mib: Figure | None
    peak_mib: Figure | None
    cell: Figure | None = None
    cells: Figure | None = None
    crowded: bool
    ended: bool
    ending: Ending | None


def parse(content: bytes | None) -> Report | None:
    try:
        return Report.model_validate_json(content) if content else None
    except ValidationError:
        return None
