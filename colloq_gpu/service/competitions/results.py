"""Competitions, submissions and boards as the API shows them to each reader."""

import time
from statistics import median
from typing import Any

from ...competitions.board import Place, Scored, is_late, rank
from ...core.claims import State
from ...core.errors import N_, Refusal, Worded
from ...core.reasons import End
from ...core.units import iso
from ...formats.competition import Rules
from ...formats.settings import Settings
from ...store.competitions import Purpose, Submission
from ...store.entries import Entry
from ...system.language import translator
from ..books import Books
from ..people import Person
from ..records import Record, Records
from .catalogue import Competition, Competitions
from .judge import Judge

_LATEST_RUNS = 200


class Results:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        records: Records,
        competitions: Competitions,
        judge: Judge,
    ) -> None:
        self._settings = settings
        self._books = books
        self._records = records
        self._competitions = competitions
        self._judge = judge
        self._stored = books.store.competitions
        records.refine_submission = self._refine

    def _refine(self, record: Record, entry: Entry, reader: Person) -> Record:
        """A submission runs until it has its verdict, which comes after its notebook has ended."""
        record |= dict.fromkeys(("competition", "purpose", "score", "private_score", "late"))
        if not (submission := self._stored.get(entry.id)):
            gone = translator(reader.language)(N_("Its competition has been deleted."))
            return record | {
                "state": State.CANCELLED,
                "reason": End.CANCELLED,
                "message": gone,
                "output": None,
            }
        found, own = self._competitions.all[submission.competition], reader.may_manage(entry.user)
        late = submission.purpose is Purpose.ENTRY and is_late(
            submission.uploaded_at, found.rules.deadline
        )
        record |= {"competition": found.name, "purpose": submission.purpose, "late": late}
        if not entry.state.ended:
            return record
        _, reason = translator(reader.language), submission.reason
        if not submission.judged_at:
            return record | {
                "state": State.RUNNING,
                "reason": None,
                "ended_at": None,
                "message": _("Being scored."),
            }
        state = State.FAILED if reason else State.SUCCEEDED
        if reason and reason.code is End.CANCELLED:
            state = State.CANCELLED
        record |= {
            "state": state,
            "reason": reason and reason.code,
            "ended_at": iso(submission.judged_at, self._settings.zone),
        }
        if own:
            record["score"], record["message"] = (
                submission.public,
                self._verdict(submission, entry, reader, late=late),
            )
            if reader.admin or self.private_is_open(found):
                record["private_score"] = submission.private
        return record

    def _verdict(self, submission: Submission, entry: Entry, reader: Person, *, late: bool) -> str:
        _, reason = translator(reader.language), submission.reason
        if reason and reason.code is End.METRIC_FAILED and not reader.admin:
            reason = reason.adding(error=None)  # it may quote the solution
        if reason:
            return self._records.say(reason, entry, reader)
        if submission.public is None:
            return _("The rehearsal ran to its end and wrote submission.csv.")
        scored = _("Public score: {score}.").format(score=f"{submission.public:.6g}")
        unranked = _("It was sent after the deadline, so it is not ranked.")
        return f"{scored} {unranked}" if late else scored

    def private_is_open(self, found: Competition) -> bool:
        deadline = found.rules.deadline
        return is_late(time.time(), deadline) and not any(
            each.competition == found.name
            and each.purpose is Purpose.ENTRY
            and not is_late(each.uploaded_at, deadline)
            for each in self._judge.unjudged.values()
        )

    def board(self, found: Competition, reader: Person, *, private: bool) -> list[Place]:
        if private and not (reader.admin or self.private_is_open(found)):
            raise Worded(
                "not_allowed",
                N_(
                    "The private board opens after the deadline, once every submission has its "
                    "verdict."
                ),
            )
        scored = []
        for each in self._stored.of(found.name):
            baseline = each.purpose is Purpose.BASELINE
            if each.public is not None and each.private is not None:
                user = "baseline" if baseline else each.user
                scored.append(
                    Scored(each.id, user, each.uploaded_at, each.public, each.private, baseline)
                )
        rules = found.rules
        return rank(
            scored,
            higher_is_better=rules.higher_is_better,
            deadline=rules.deadline,
            private=private,
        )

    def slice_mib(self, rules: Rules) -> int | None:
        """What a GPU submission can count on. None if no card is given to submissions."""
        try:
            need = self._competitions.terms(rules.model_copy(update={"gpu": True})).need
        except Refusal:  # its pool has left the settings
            return None
        return min(filter(None, map(need.size_on, self._books.ledger.cards.values())), default=None)

    def record(self, found: Competition) -> Record:
        rules, baseline = found.rules, self._competitions.baseline(found)
        return {
            "name": found.name,
            **rules.model_dump(exclude={"deadline", "time_limit", "memory", "weights"}),
            "time_limit_s": rules.time_limit,
            "memory_mib": rules.memory,
            "deadline": iso(rules.deadline, self._settings.zone),
            "state": "open" if found.stage.is_open else "draft",
            "slice_mib": self.slice_mib(rules) if rules.gpu else 0,
            "simulated": rules.gpu and any(c.simulated for c in self._books.ledger.cards.values()),
            "has_hidden_files": found.folder.has_hidden,
            "data_folder": str(self._competitions.open_data(found)),
            "has_weights": bool(rules.weights),
            "baseline": baseline and str(baseline.id),
            "baseline_score": baseline and baseline.public,
            "private_board_is_open": self.private_is_open(found),
        }

    def entries(self, found: Competition, user: str | None) -> list[Entry]:
        """The latest, newest first: one person's, or everyone's."""
        sent = self._stored.of_user(found.name, user) if user else self._stored.of(found.name)
        return [
            entry for each in sent[: -_LATEST_RUNS - 1 : -1] if (entry := self._books.get(each.id))
        ]

    def summary(self, found: Competition) -> dict[str, Any] | None:
        """Peaks and run times, by which a teacher can choose the runs per card."""
        attempts = [a for entry in self.entries(found, None) if (a := entry.ran) and a.ended_at]
        if not attempts:
            return None
        peaks = sorted(attempt.peak_mib or 0 for attempt in attempts)
        times = sorted((attempt.ended_at or 0) - attempt.grant.start for attempt in attempts)
        return {
            "runs": len(attempts),
            "median_peak_mib": int(median(peaks)),
            "largest_peak_mib": peaks[-1],
            "median_s": median(times),
            "longest_s": times[-1],
        }
