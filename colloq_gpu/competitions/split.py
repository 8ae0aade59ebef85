"""Which rows give the public score, and which the private one."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from ..core.errors import quoted
from ..formats.competition import Rules
from .flaws import metric_failed
from .solution import FILE, Solution


class Parts(NamedTuple):
    public: list[int]
    private: list[int]


def draw(keys: Sequence[str], share: float, seed: str) -> Parts:
    """Ranks the ids by a hash with the seed, so a row's place in the file plays no part."""

    def lot(row: int) -> bytes:
        return hashlib.sha256(f"{seed}\0{keys[row]}".encode()).digest()

    ranked = sorted(range(len(keys)), key=lot)
    count = max(1, min(len(keys) - 1, round(len(keys) * share)))
    return Parts(sorted(ranked[:count]), sorted(ranked[count:]))


def split(solution: Solution, rules: Rules, seed: str) -> Parts:
    """A Usage column wins over the draw. Raises `metric_failed` if a part cannot be scored."""
    if usage := solution.usage:
        parts = Parts(*([i for i, used in enumerate(usage) if used == p] for p in Parts._fields))
    else:
        parts = draw(solution.keys, rules.public_share, seed)
    for part, rows in parts._asdict().items():
        if not rows:
            raise metric_failed(f"{FILE} has no row for the {part} part. It needs one or more.")
        if rules.metric in ("roc_auc", "quadratic_kappa"):
            for name, column in solution.targets.items():
                if len({column[row] for row in rows}) < 2:
                    raise metric_failed(
                        f"In the {part} part of {FILE}, {quoted(name)} is the same in every row, "
                        f"so {rules.metric} has no value. Add rows, or a Usage column."
                    )
    return parts
