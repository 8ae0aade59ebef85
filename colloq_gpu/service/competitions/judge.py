"""Takes each submission from the end of its run to its verdict.

Each step follows from what is stored, so a service that is killed goes on where it stopped.
"""

import logging
import os
import shutil
import sqlite3
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core.claims import Bucket, Claim, Need, Terms
from ...core.reasons import End, Reason, because
from ...core.units import GIB, MINUTE
from ...core.words import words
from ...formats import competition
from ...formats.clusters import KubernetesPool
from ...formats.settings import Settings
from ...store.claims import blob_key
from ...store.competitions import Purpose, Submission
from ...store.entries import Entry, Kind, Mount, Walls, Work
from ...system.accounts import Account
from ...system.files import make_folder, read_json
from ..books import Books
from ..supervisor import Supervisor
from .catalogue import Competition, Competitions

NO_VARIABLES = b"{}"
_SCORER = "(scoring)"
_SCORING = Terms(
    # Uncounted, so that a verdict never waits for long CPU jobs, and few at a time instead.
    Need(cards=0, cpus=1, ram_mib=4 * GIB, counted=False),
    limit_s=10 * MINUTE,
    bucket=Bucket("scoring", max(2, (os.cpu_count() or 1) // 4)),
)

log = logging.getLogger(__name__)


class Judge:
    def __init__(
        self, settings: Settings, books: Books, supervisor: Supervisor, competitions: Competitions
    ) -> None:
        self._settings = settings
        self._books = books
        self._supervisor = supervisor
        self._competitions = competitions
        self._stored = books.store.competitions
        self.unjudged = {each.id: each for each in self._stored.unjudged()}
        self._sandboxed: bool | None = None

    async def run(self) -> None:
        while True:
            if self.unjudged and self._sandboxed is None:
                with suppress(OSError):
                    self._sandboxed = (await self._competitions.bubblewrap()).available
            self.advance()
            await self._books.wait_for_news(self._books.version, 5)

    def advance(self) -> None:
        live = self._books.live
        for submission in [s for s in self.unjudged.values() if (s.scoring or s.id) not in live]:
            try:
                self._step(submission, self._competitions.all[submission.competition])
            except (OSError, sqlite3.Error) as error:
                log.warning("Submission %d waits for its verdict: %s", submission.id, error)

    def note(self, submission: Submission) -> None:
        self._stored.save(submission)
        self.unjudged[submission.id] = submission
        if submission.judged_at:
            del self.unjudged[submission.id]
        self._books.announce()

    def _step(self, submission: Submission, found: Competition) -> None:
        ended = self._books.get(submission.scoring or submission.id)
        assert ended
        kept = self._supervisor.folder(ended.id, ended.attempt.number if ended.attempt else 0).kept
        if submission.scoring:
            self._take_score(
                submission,
                ended,
                Path(ended.work.argv[-1]) if ended.work and not ended.work.walls else kept,
            )
        elif ended.reason or submission.purpose is Purpose.REHEARSAL:
            self._conclude(submission, ended.reason)
        elif self._sandboxed is not None:
            answers = found.folder.answers(submission.id)
            if kept.exists():
                make_folder(answers.parent, 0o755)
                shutil.move(kept, answers)
                answers.chmod(0o644)
            self._score(submission, found, ended.claim.terms.need.pool)

    def _conclude(self, submission: Submission, reason: Reason | None, **scores: float) -> None:
        public, private = scores.get("public"), scores.get("private")
        if reason and reason.code is End.METRIC_FAILED:  # which must not cost anyone a score
            public, private = submission.public, submission.private
        self.note(
            replace(
                submission, judged_at=time.time(), reason=reason, public=public, private=private
            )
        )

    def _take_score(self, submission: Submission, scoring: Entry, path: Path) -> None:
        result = None if scoring.reason else read_json(path)
        match result:
            case {"public": public, "private": private}:
                self._conclude(submission, None, public=public, private=private)
            case {
                "error": {"code": "bad_answers", "template": template, "values": values} as error
            }:
                flaw = because(
                    End.BAD_ANSWERS, template=template, values=values, veiled=error["veiled"]
                )
                self._conclude(submission, flaw)
            case {"error": {"message": message}}:
                self._conclude(submission, because(End.METRIC_FAILED, error=message))
            case _:
                why = scoring.reason and words(scoring.reason, 0, str, fixed_terms=True)
                self._conclude(submission, because(End.METRIC_FAILED, error=why))

    def _score(self, submission: Submission, found: Competition, ran_in: str | None) -> None:
        claims, folder = self._books.store.claims, found.folder
        answers, walls = folder.answers(submission.id), None
        paths = [str(folder.path), str(answers), str(answers.with_name("result.json"))]
        python, terms = sys.executable, _SCORING
        pool = self._settings.clusters.get(ran_in or "")
        if in_a_pod := isinstance(pool, KubernetesPool):
            need = terms.need._replace(pool=ran_in)
            python, terms = (pool and pool.python) or python, terms._replace(need=need)
        if self._sandboxed or in_a_pod:
            names = (competition.FILE, "solution.csv", "metric.py")
            present = [name for name in names if (folder.path / name).exists()]
            mounts = [Mount(str(folder.path / name), f"/competition/{name}") for name in present]
            paths = ["/competition", f"/answers/{answers.name}", "/out/result.json"]
            walls = Walls([*mounts, Mount(str(answers), paths[1])], {}, "result.json")
        elif found.rules.metric == competition.CUSTOM and os.geteuid() == 0:
            error = "Without bubblewrap, metric.py would run as root. See `colloq-gpu doctor`."
            self._conclude(submission, because(End.METRIC_FAILED, error=error))
            return
        argv = [python, "-P", "-m", "colloq_gpu.competitions.scoring", *paths]
        environment = blob_key(NO_VARIABLES)
        work = Work(
            argv,
            "/out" if walls else "/",
            python,
            0o022,
            Account.ours(),
            environment,
            walls=walls,
        )
        claim = Claim(claims.next_id(), _SCORER, terms, claims.next_arrival())
        name = f"score of {submission.id} in {found.name}"
        scored = replace(submission, scoring=claim.id)
        entry = Entry(claim, Kind.SCORING, name, time.time(), f"scoring {found.name}", work)
        self._books.queue([entry], lambda: self._stored.save(scored))
        self.unjudged[scored.id] = scored
