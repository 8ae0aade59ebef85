"""From a competition's folder and a file of answers to two scores.

As a program, `python -m colloq_gpu.competitions.scoring FOLDER ANSWERS RESULT.json [SEED]`
writes the scores or the refusal to RESULT.json, and exits with 0 in both cases.
"""

import gc
import json
import sys
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Refusal
from ..formats import competition
from . import answers as answer_checks
from . import custom, metrics
from . import solution as solutions
from .flaws import Flaw, metric_failed
from .split import split


class Score(NamedTuple):
    public: float
    private: float


def _rules(folder: Path) -> competition.Rules:
    # Neither the deadline nor which way is better plays a part in a score.
    return competition.read(folder, UTC, assume_higher=True)


def default_seed(folder: Path) -> str:
    """A secret that follows from the solution's content, whichever way the file was saved."""
    return solutions.load(folder, _rules(folder)).fingerprint


def score(folder: Path, answers: Path, seed: str | None = None) -> Score:
    """With no `seed`, the default one. This runs the teacher's metric.py, if there is one.

    Raises `bad_answers` (a `Flaw`) for the student's fault, `metric_failed` for the teacher's,
    and `bad_input` if the folder's rules cannot be read.
    """
    rules = _rules(folder)
    solution = solutions.load(folder, rules)
    parts = split(solution, rules, solution.fingerprint if seed is None else seed)
    if rules.metric != competition.CUSTOM:
        given, _ = answer_checks.load(answers, solution, rules)
        return Score(*(metrics.preset(rules.metric, solution.targets, given, p) for p in parts))
    metric = custom.Metric(folder, rules.id_column)
    given, doubt = answer_checks.load(answers, solution, rules)
    try:
        return Score(*(metric(solution, given, rows, answers.name) for rows in parts))
    except Flaw:
        raise
    except Refusal as refusal:
        raise doubt or refusal from None


def main(arguments: list[str]) -> int:
    if len(arguments) not in (3, 4):
        print(__doc__, file=sys.stderr)
        return 2
    folder, answers, result = map(Path, arguments[:3])
    outcome: object
    try:
        outcome = score(folder, answers, *arguments[3:])._asdict()
    except Flaw as flaw:
        outcome = flaw.as_json()
    except Refusal as refusal:
        outcome = metric_failed(refusal.message).as_json()
    except ImportError as error:
        outcome = metric_failed(f"Scoring needs scikit-learn and pandas: {error}.").as_json()
    result.write_text(json.dumps(outcome))
    return 0


if __name__ == "__main__":
    # Collecting while scikit-learn is imported, and unloading it, are a quarter of a preset's time.
    gc.set_threshold(200_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
