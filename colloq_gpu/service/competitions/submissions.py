"""Takes in submissions, rehearsals and baseline checks, and reruns or stops them."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

from ...competitions import folder as checks
from ...competitions.foresight import findings
from ...core.claims import Claim, State
from ...core.errors import N_, Refusal, Worded, bad_input
from ...core.reasons import End
from ...formats import notebook
from ...formats.requests import Upload
from ...formats.settings import Settings
from ...store.claims import blob_key
from ...store.competitions import Purpose, Submission
from ...store.entries import Entry, Kind, Mount, Walls, Work
from ...system.accounts import Account
from ...system.language import translator
from ..admission import Admission
from ..books import Books
from ..clusters import routes
from ..people import Person
from .catalogue import Competition, Competitions
from .judge import NO_VARIABLES, Judge

ANSWERS = "submission.csv"
_UPLOAD_GRACE_S = 120  # an upload counts from its start, if it took no longer than this
_MOST_REHEARSING = 3
_MOST_WAITING = 100
_WEIGHTS = {
    "TORCH_HOME": "/weights/torch",
    "HF_HUB_CACHE": "/weights/huggingface/hub",
    "HF_HUB_OFFLINE": "1",
    "KERAS_HOME": "/weights/keras",
}
_OWN_FAILURES = (
    *(End.CELL_ERROR, End.KERNEL_DIED, End.TIMED_OUT, End.OVER_SLICE, End.DISK_FULL),
    *(End.HOST_OUT_OF_MEMORY, End.GPU_OUT_OF_MEMORY, End.NO_OUTPUT_FILE, End.BAD_ANSWERS),
)


class Submissions:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        admission: Admission,
        competitions: Competitions,
        judge: Judge,
    ) -> None:
        self._settings = settings
        self._books = books
        self._admission = admission
        self._competitions = competitions
        self._judge = judge
        self._stored = books.store.competitions
        competitions.on_change = self._follow_change

    async def upload(
        self, person: Person, found: Competition, sent: Upload, began: float
    ) -> tuple[list[Entry], list[str]]:
        uploaded_at = max(began, time.time() - _UPLOAD_GRACE_S)
        if not (found.stage.is_open or sent.rehearsal):
            raise bad_input(
                f"{found.name} is not open. Open it with `colloq-gpu competition open`."
            )
        if isinstance(sent.notebook, str):
            cleaned = notebook.parse(sent.notebook.lstrip("\ufeff"), sent.name)
        else:
            cleaned = notebook.clean(sent.notebook, sent.name)
        purpose = Purpose.REHEARSAL if sent.rehearsal else Purpose.ENTRY
        entry = await self._queue(person, found, purpose, sent.name, cleaned, uploaded_at, sent.key)
        _, risks = translator(person.language), findings(cleaned, weights=bool(found.rules.weights))
        return [entry], [_(template).format(cell=cell) for template, cell in risks]

    async def check_baseline(self, person: Person, found: Competition) -> Entry:
        under_way = self._competitions.baseline(found)
        if under_way and not under_way.judged_at and (entry := self._books.get(under_way.id)):
            return entry
        await asyncio.to_thread(checks.check, found.folder.path, found.rules)
        cleaned = notebook.read(found.folder.path / checks.BASELINE)
        return await self._queue(
            person, found, Purpose.BASELINE, checks.BASELINE, cleaned, time.time()
        )

    def _claim(self, person: Person, found: Competition) -> Claim:
        claims = self._books.store.claims
        claim = Claim(
            claims.next_id(),
            person.name,
            self._competitions.terms(found.rules),
            claims.next_arrival(),
        )
        return self._admission.check(person, [claim])[0]

    async def _check_sandbox(self, found: Competition) -> None:
        if cluster := self._competitions.cluster(found.rules):  # the sandbox is the node's
            routes.check_tools(cluster)
        elif self._competitions.runtime(found.rules).image:
            await self._competitions.find_engine()
        elif not (examined := await self._competitions.bubblewrap()).available:
            raise Refusal(
                "no_sandbox",
                f"Submissions run only in a sandbox, and {examined.cause}. "
                "The admin gets the remedy from `colloq-gpu doctor`.",
            )

    def _work(self, found: Competition, purpose: Purpose, notebook_key: str | None) -> Work:
        rehearsal, rules = purpose is Purpose.REHEARSAL, found.rules
        python, image = self._competitions.runtime(rules)
        data = str(found.folder.data if rehearsal else found.folder.test)
        places = ("/data", "/out/data", f"/kaggle/input/{found.name}")
        mounts = [Mount(data, place, read_only=True) for place in places]
        mounts += [Mount(rules.weights, "/weights", read_only=True)] if rules.weights else []
        engine = self._competitions.engine if image else None
        variables = _WEIGHTS if rules.weights else {}
        return Work(
            [],
            "/out",
            python,
            0o022,
            Account.ours(),
            blob_key(NO_VARIABLES),
            notebook_key,
            walls=Walls(mounts, variables, ANSWERS, image, engine, rules.preload),
            veiled=found.folder.has_hidden and not rehearsal,
        )

    def _under(self, found: Competition, entry: Entry, purpose: Purpose) -> Entry:
        """The same submission, under the competition's rules and files as they are now."""
        work = self._work(found, purpose, entry.work.notebook if entry.work else None)
        return replace(
            entry,
            claim=replace(entry.claim, terms=self._competitions.terms(found.rules)),
            work=work,
        )

    def _follow_change(self, found: Competition, scores_are_stale: bool) -> None:
        for each in self._judge.unjudged.values():
            if each.competition == found.name and each.id in self._books.ledger.waiting:
                self._books.amend(self._under(found, self._books.live[each.id], each.purpose))
        if scores_are_stale:
            self.rescore(found)

    async def _queue(
        self,
        person: Person,
        found: Competition,
        purpose: Purpose,
        name: str,
        cleaned: dict[str, Any],
        uploaded_at: float,
        key: str | None = None,
    ) -> Entry:
        claims = self._books.store.claims
        await self._check_sandbox(found)
        if key and (known := claims.of_order(person.name, key)):
            return known[0]
        found = self._competitions.find(person, found.name)  # it may have gone meanwhile
        claim = self._claim(person, found)
        self._check_allowance(person, found, purpose, uploaded_at)

        content = json.dumps(cleaned).encode()
        work = self._work(found, purpose, blob_key(content))
        output = str(found.folder.run(claim.id) / "executed.ipynb")
        label = f"{found.name}: {os.path.basename(name)}"
        entry = Entry(claim, Kind.SUBMISSION, label, uploaded_at, f"in {found.name}", work, output)
        submission = Submission(
            claim.id, found.name, person.name, purpose, found.stage.revision, uploaded_at
        )

        def save_the_rest() -> None:
            for blob in (NO_VARIABLES, content):
                claims.save_blob(blob_key(blob), blob)
            self._stored.save(submission)
            if key:
                claims.save_order(person.name, key, [entry])

        self._books.queue([entry], save_the_rest)
        self._judge.unjudged[submission.id] = submission
        return entry

    def _today(self, person: Person, found: Competition, now: float) -> list[Submission]:
        local = datetime.fromtimestamp(now, self._settings.zone)
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        sent = self._stored.of_user(found.name, person.name, midnight)
        return [submission for submission in sent if submission.purpose is Purpose.ENTRY]

    def left_today(self, person: Person, found: Competition, now: float) -> int | None:
        """Only a score spends one. One that waits for its verdict holds its place."""
        if not found.rules.daily_limit:
            return None
        today = self._today(person, found, now)
        spent = sum(each.public is not None or not each.reason for each in today)
        return max(0, found.rules.daily_limit - spent)

    def _check_allowance(
        self, person: Person, found: Competition, purpose: Purpose, now: float
    ) -> None:
        unjudged = self._judge.unjudged.values()
        waiting = sum(each.user == person.name and each.purpose is purpose for each in unjudged)
        if waiting >= (most := _MOST_REHEARSING if purpose is Purpose.REHEARSAL else _MOST_WAITING):
            raise Worded(
                "too_many", N_("You have {n} of these under way. Wait for one to end."), n=most
            )
        if purpose is not Purpose.ENTRY or not (limit := found.rules.daily_limit):
            return
        if not self.left_today(person, found, now):
            raise Worded(
                "daily_limit",
                N_(
                    "You have used today's {n} submissions. More come at midnight; rehearsals are "
                    "free."
                ),
                n=limit,
            )
        reasons = [each.reason for each in self._today(person, found, now) if each.reason]
        failures = sum(
            r.code in _OWN_FAILURES and r.values.get("case") != "crowded" for r in reasons
        )
        if failures >= (most := max(10, 3 * limit)):
            raise Worded(
                "daily_limit",
                N_(
                    "{n} of your submissions have failed today, which is the limit. Rehearse until "
                    "midnight."
                ),
                n=most,
            )

    def rescore(self, found: Competition) -> list[Entry]:
        """From the answers that were kept. A score stands until its new one is there."""
        again = [
            replace(each, judged_at=None, scoring=None)
            for each in self._stored.of(found.name)
            if found.folder.answers(each.id).exists()
        ]
        with self._books.store.transaction():
            for submission in again:
                self._stored.save(submission)
        self._judge.unjudged |= {submission.id: submission for submission in again}
        self._books.announce()
        return [entry for each in again if (entry := self._books.get(each.id))]

    async def rerun(self, person: Person, entry: Entry) -> list[Entry]:
        """It keeps its upload time, so one that was on time stays so."""
        if known := self._stored.get(entry.id):
            await self._check_sandbox(self._competitions.find(person, known.competition))
        submission = self._stored.get(entry.id)
        if not (submission and submission.judged_at):
            raise bad_input(
                f"Submission {entry.id} has no verdict yet, or its competition is gone."
            )
        found = self._competitions.find(person, submission.competition)
        claim = replace(self._claim(person, found), id=entry.id, user=entry.user)
        entry = self._under(found, entry, submission.purpose)
        again = replace(entry, claim=claim, state=State.QUEUED, reason=None, ended_at=None)
        fresh = replace(
            submission, scoring=None, judged_at=None, reason=None, public=None, private=None
        )
        self._books.queue([again], lambda: self._stored.save(fresh))
        found.folder.answers(entry.id).unlink(missing_ok=True)
        self._judge.unjudged[fresh.id] = fresh
        return [again]

    async def delete(self, found: Competition, cancel: Callable[[list[str]], object]) -> None:
        """Its runs are stopped first, since they have its files mounted."""
        self._competitions.close(found)
        while ours := [s for s in self._judge.unjudged.values() if s.competition == found.name]:
            cancel([str(each.scoring or each.id) for each in ours])
            await asyncio.sleep(0.1)
        await self._competitions.erase(found)
