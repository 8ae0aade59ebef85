"""What people do with jobs that have been accepted: find, cancel, resume, read the log."""

import re
import time
from dataclasses import replace

from ..core.claims import State
from ..core.errors import bad_input, quoted
from ..core.reasons import End, because
from ..store.entries import Entry
from .admission import Admission
from .books import Books
from .people import Person, not_allowed
from .supervisor import Supervisor

ENDED_SHOWN = 100
_LOG_CHUNK_BYTES = 1 << 20
_ID = re.compile(r"(sweep-)?([0-9]{1,15})")


class Jobs:
    def __init__(self, books: Books, supervisor: Supervisor, admission: Admission) -> None:
        self._books = books
        self._supervisor = supervisor
        self._admission = admission

    def find(self, names: list[str]) -> list[Entry]:
        """In the order given. A sweep's id stands for all of its points."""
        found: list[Entry] = []
        for name in names:
            entries: list[Entry | None] = []
            if parts := _ID.fullmatch(name.strip().lower()):
                number, books = int(parts[2]), self._books
                entries += books.store.claims.of_sweep(number) if parts[1] else [books.get(number)]
            if not any(entries):
                raise bad_input(f"There is no job {quoted(name)}. See `colloq-gpu jobs`.")
            found += filter(None, entries)
        return found

    def overview(self, person: Person, ended: int) -> list[Entry]:
        """Everyone's that wait or run, and the latest of the person's own that have ended."""
        past = self._books.store.claims.latest_ended(None if person.admin else person.name, ended)
        return sorted([*past, *self._books.live.values()], key=lambda entry: entry.id)

    def _own(self, person: Person, names: list[str]) -> list[Entry]:
        entries = self.find(names)
        for entry in entries:
            if not person.may_manage(entry.user):
                raise not_allowed(f"Job {entry.id} is {entry.user}'s. Ask them, or an admin.")
        return list({entry.id: entry for entry in entries}.values())

    def cancel(self, person: Person, names: list[str]) -> list[Entry]:
        entries, reason = self._own(person, names), because(End.CANCELLED, by=person.name)
        self._books.withdraw([entry for entry in entries if entry.state is State.QUEUED], reason)
        for entry in entries:
            if entry.state is State.RUNNING:
                self._supervisor.stop(entry.id, reason)
        return entries

    def resume(self, person: Person, name: str) -> tuple[list[Entry], list[str]]:
        """Send an ended job again, or those points of a sweep that did not succeed."""
        entries = self._own(person, [name])
        if entries[0].user != person.name:
            raise not_allowed(f"A job runs as its sender, so only {entries[0].user} can resume it.")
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
        self._books.queue(again)
        return again, sorted(warnings)

    def log(self, person: Person, name: str, attempt: int, offset: int) -> tuple[Entry, int, bytes]:
        """The job, its latest attempt's number, and the next piece of that attempt's log."""
        entry, *others = self._own(person, [name])
        if others:
            raise bad_input(f"Each point of {name} has its own log. See `colloq-gpu jobs {name}`.")
        latest = entry.attempt.number if entry.attempt else 0
        try:
            with open(self._supervisor.folder(entry.id, latest).log, "rb") as file:
                file.seek(offset if attempt == latest else 0)
                return entry, latest, file.read(_LOG_CHUNK_BYTES)
        except OSError:
            return entry, latest, b""
