"""What people do with jobs that have been accepted: find, cancel, resume, read the log."""

import asyncio
import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.claims import State
from ..core.errors import N_, Worded, bad_input, quoted
from ..core.reasons import End, because
from ..formats import notebook
from ..formats.settings import Settings
from ..runner.outputs import Screen
from ..runner.verdicts import colourless
from ..store.claims import blob_key
from ..store.entries import Entry, Kind
from ..system.accounts import NOBODY, Account
from .admission import Admission
from .books import Books
from .clusters import routes
from .dispatcher import Dispatcher
from .people import People, Person, not_allowed

ENDED_SHOWN = 1000
VEILED = N_("This run read hidden files, so only its outcome and its cell are shown.")
_NO_NOTEBOOK = N_("There is no executed notebook: the job has not ended, or the file is gone.")
_LOG_CHUNK_BYTES = 1 << 20
_ID = re.compile(r"(sweep-)?([0-9]{1,15})")


class Jobs:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        dispatcher: Dispatcher,
        admission: Admission,
        people: People,
    ) -> None:
        self._settings = settings
        self._people = people
        self._books = books
        self._dispatcher = dispatcher
        self._admission = admission

    def find(self, person: Person, names: list[str]) -> list[Entry]:
        """In the order given. A sweep's id stands for all of its points."""
        found: list[Entry] = []
        for name in names:
            entries: list[Entry | None] = []
            if parts := _ID.fullmatch(name.strip().lower()):
                number, books = int(parts[2]), self._books
                entries += books.store.claims.of_sweep(number) if parts[1] else [books.get(number)]
            if not any(entry and person.may_see(entry) for entry in entries):
                raise Worded("bad_input", N_("There is no job {name}."), name=quoted(name))
            found += filter(None, entries)
        return found

    def overview(self, person: Person, ended: int) -> list[Entry]:
        """Everyone's that wait or run, and the latest of the person's own that have ended."""
        past = self._books.store.claims.latest_ended(None if person.admin else person.name, ended)
        return sorted(
            [*past, *filter(person.may_see, self._books.live.values())], key=lambda entry: entry.id
        )

    def own(self, person: Person, names: list[str]) -> list[Entry]:
        entries = self.find(person, names)
        for entry in entries:
            if not person.may_manage(entry.user):
                raise Worded("not_allowed", N_("Job {id} is someone else's."), id=entry.id)
        return list({entry.id: entry for entry in entries}.values())

    def cancel(self, person: Person, names: list[str]) -> list[Entry]:
        entries, reason = self.own(person, names), because(End.CANCELLED, by=person.name)
        self._books.withdraw([entry for entry in entries if entry.state is State.QUEUED], reason)
        for entry in entries:
            if entry.state is State.RUNNING:
                self._dispatcher.keeper(entry).stop(entry.id, reason)
        return entries

    def resume(
        self, person: Person, name: str, notebooks: dict[str, Any]
    ) -> tuple[list[Entry], list[str]]:
        """Send an ended job again, or those points of a sweep that did not succeed.

        `notebooks` are their files as they are now, by path: people mend before they resume.
        """
        entries = self.own(person, [name])
        if entries[0].kind is not Kind.JOB:
            raise bad_input(f"{name} is a {entries[0].kind}, and only a job can be resumed.")
        if entries[0].user != person.name:
            raise not_allowed(f"A job runs as its sender, so only {entries[0].user} can resume it.")
        accounts = (person.account, NOBODY) if person.has_token else (person.account,)
        if notebooks and any(e.work and e.work.account not in accounts for e in entries):
            raise not_allowed("Only the Unix account that a job runs under can give it new code.")
        if not name.strip().isdigit():
            entries = [e for e in entries if e.state in (State.FAILED, State.CANCELLED)]
            if not entries:
                raise bad_input(f"No point of {name} has failed, so there is nothing to resume.")
        elif not entries[0].state.ended:
            raise bad_input(f"Job {name} is still {entries[0].state}. Wait for it, or cancel it.")

        now, claims, warnings = time.time(), [], set()
        current = {key for key, r in self._books.ledger.reservations.items() if r.end > now}
        for order, entry in enumerate(entries, self._books.store.claims.next_arrival()):
            claim, terms = entry.claim, entry.claim.terms
            self._people.require_target(person, terms.target)
            if (
                not terms.need.pool
                and (moved := routes.in_its_lane(self._settings, terms)) != terms
            ):
                terms = routes.routed(self._settings, self._books.ledger, moved)
            if terms.reservations - current:
                warnings.add("Its reservation is over, so it waits for an open card.")
                terms = terms._replace(reservations=terms.reservations & current)
            if claim.not_after is not None and claim.not_after <= now:
                warnings.add("Its notAfter time has passed, so it no longer has one.")
                claim = replace(claim, not_after=None)
            claims.append(replace(claim, terms=terms, order=order, put_back=False))
        again = [
            replace(
                e, claim=claim, state=State.QUEUED, reason=None, submitted_at=now, ended_at=None
            )
            for e, claim in zip(entries, self._admission.check(person, claims), strict=True)
        ]
        claims_table, blobs = self._books.store.claims, {}
        for path, found in notebooks.items():
            content = json.dumps(notebook.clean(found, path)).encode()
            blobs[path] = blob_key(content), content
        for index, entry in enumerate(again):
            if (work := entry.work) and work.source in blobs:
                again[index] = replace(entry, work=replace(work, notebook=blobs[work.source][0]))

        def save_notebooks() -> None:
            for key, content in blobs.values():
                claims_table.save_blob(key, content)

        self._books.queue(again, save_notebooks)
        return again, sorted(warnings)

    def log(self, person: Person, name: str, attempt: int, offset: int) -> tuple[Entry, int, bytes]:
        """The job, its latest attempt's number, and the next piece of that attempt's log."""
        entry, *others = self.own(person, [name])
        if others:
            raise bad_input(f"Each point of {name} has its own log. See `colloq-gpu jobs {name}`.")
        if not person.may_read_outputs(entry):
            raise Worded("not_allowed", VEILED)
        latest = entry.attempt.number if entry.attempt else 0
        try:
            with open(self._dispatcher.supervisor.folder(entry.id, latest).log, "rb") as file:
                file.seek(offset if attempt == latest else 0)
                return entry, latest, file.read(_LOG_CHUNK_BYTES)
        except OSError:
            return entry, latest, b""

    def end_of_log(self, entry: Entry, most: int) -> str:
        """As a terminal would show it."""
        folder = self._dispatcher.supervisor.folder(entry.id, entry.ran.number if entry.ran else 0)
        screen = Screen(2 * most)
        with suppress(OSError), open(folder.log, "rb") as file:
            file.seek(max(0, folder.log.stat().st_size - most))
            screen.write(file.read(most).decode(errors="replace"))
        return colourless(screen.text)

    async def notebook(self, person: Person, name: str) -> bytes:
        """The executed notebook, read with its sender's rights: the path is theirs to change."""
        entry = self.own(person, [name])[0]
        if not person.may_read_outputs(entry):
            raise Worded("not_allowed", VEILED)
        if not (entry.state.ended and entry.output and entry.work and entry.work.notebook):
            raise Worded("not_found", _NO_NOTEBOOK)
        own_folder = self._dispatcher.supervisor.folder(entry.id, 1).path.parent
        account = Account.ours() if Path(entry.output).parent == own_folder else entry.work.account
        content = await asyncio.to_thread(account.read, entry.output, notebook.MOST_FILE_BYTES)
        if content is None:
            raise Worded("not_found", _NO_NOTEBOOK)
        return content
