"""The pages for cards, the queue, a job, reservations, usage and the log of changes."""

import time
from heapq import nsmallest
from pathlib import Path
from typing import Any

from ...core.cards import MOST_RUNS_PER_CARD
from ...core.errors import N_, Refusal
from ...core.overuse import Trace
from ...core.units import DAY, HOUR, iso
from ...store.entries import Entry, Kind
from ...store.history import Use
from ..routing import Call, Document, redirect, route
from .rendering import page

_STATIC = {"console.css": "text/css", "console.js": "text/javascript"}
_WAITING_SHOWN = 100
_ENDED_SHOWN = 20
_LOG_SHOWN_BYTES = 64 << 10
_FORECAST_S = 0.05
_TIMELINES_S = (6 * HOUR, DAY, 3 * DAY, 12 * DAY, 60 * DAY)


@route("GET", "/static/{}", public=True)
async def static(call: Call, name: str) -> Document:
    if name not in _STATIC:
        raise Refusal("not_found", N_("There is nothing at this address."))
    return Document(Path(__file__).with_name("static") / name, f"{_STATIC[name]}; charset=utf-8")


@route("GET", "/")
async def front(call: Call) -> Document:
    competing = call.service.competitions.visible(call.person) and not call.person.admin
    return redirect(f"{call.handler.base}/{'competitions' if competing else 'resources'}")


@route("GET", "/resources")
async def resources(call: Call) -> Document:
    service = call.service
    return page(
        call.handler,
        "resources",
        cards=service.records.cards(call.person),
        why_no_cards=service.inventory.why_no_cards,
        notices=service.inventory.notices() if call.person.admin else [],
        most_runs=MOST_RUNS_PER_CARD,
    )


@route("GET", "/queue")
async def queue(call: Call) -> Document:
    service, person, ledger = call.service, call.person, call.service.books.ledger
    await service.forecaster.refresh(_FORECAST_S)
    live = [
        e for e in service.books.live.values() if e.kind is not Kind.SCORING and person.may_see(e)
    ]
    waiting, outlooks = [entry for entry in live if not entry.ran], service.forecaster.outlooks

    def rank(entry: Entry) -> tuple[int, int]:
        return outlooks[entry.id].place if entry.id in outlooks else len(live), entry.id

    # The head of the queue, and the reader's own wherever they stand.
    own = (entry for entry in waiting if entry.user == person.name)
    shown = {
        e.id: e for group in (waiting, own) for e in nsmallest(_WAITING_SHOWN, group, key=rank)
    }
    ended = service.store.claims.latest_ended(None if person.admin else person.name, _ENDED_SHOWN)

    def records(entries: list[Entry]) -> list[dict[str, Any]]:
        return [service.records.job(entry, person) for entry in entries]

    return page(
        call.handler,
        "queue",
        running=records([entry for entry in live if entry.ran]),
        waiting=records(sorted(shown.values(), key=rank)),
        waiting_count=len(waiting),
        ended=records(ended),
        cards_in_use=len({share.card for g in ledger.grants.values() for share in g.shares}),
        card_count=len(ledger.cards),
        paused=ledger.policy.paused,
    )


def _steps(trace: Trace) -> list[tuple[float, int]]:
    """Each known sample, with how far along the run it is, from 0 to 1."""
    last = max(1, len(trace.mib) - 1)
    return [(step / last, mib) for step, mib in enumerate(trace.mib) if mib is not None]


@route("GET", "/jobs/{}")
async def job(call: Call, name: str) -> Document:
    service, person = call.service, call.person
    entry = service.jobs.own(person, [name])[0]
    (record,) = await service.records.jobs([entry], person, _FORECAST_S)
    readable, trace = person.may_read_outputs(entry), service.dispatcher.supervisor.trace(entry)
    return page(
        call.handler,
        "job",
        job=record,
        veiled=not readable,
        log=service.jobs.end_of_log(entry, _LOG_SHOWN_BYTES) if readable else "",
        has_notebook=bool(
            readable and entry.work and entry.work.notebook and record["ended_at"] and entry.ran
        ),
        steps=_steps(trace) if readable else [],
        traced_s=len(trace.mib) * trace.step_s,
    )


@route("GET", "/reservations")
async def reservations(call: Call) -> Document:
    service, now = call.service, time.time()
    last = max((booked.end for booked in service.books.ledger.reservations.values()), default=now)
    length_s = next((s for s in _TIMELINES_S if now + s >= last), _TIMELINES_S[-1])
    start = now // HOUR * HOUR
    return page(
        call.handler,
        "reservations",
        cards=service.records.cards(call.person),
        projects=list(service.settings.projects),
        start=start,
        length_s=length_s,
        ticks=[iso(start + length_s * third / 3, service.settings.zone) for third in range(3)],
    )


def usage_rows(call: Call) -> tuple[int, list[Use]]:
    days, now = int(call.number("days", 30, 3650)), time.time()
    rows = call.service.store.history.use(now - days * DAY, now)
    return days, [row for row in rows if call.person.may_manage(row.user)]


@route("GET", "/usage")
async def usage(call: Call) -> Document:
    days, rows = usage_rows(call)
    projects: dict[str, list[Use]] = {}
    for row in rows:
        if row.project:
            projects.setdefault(row.project, []).append(row)
    return page(call.handler, "usage", days=days, rows=rows, projects=projects)


@route("GET", "/changes")
async def changes(call: Call) -> Document:
    service = call.service
    service.people.require_admin(call.person)
    listed = [(service.settings.moment(c.time), c) for c in service.store.history.changes(500)]
    return page(call.handler, "changes", changes=listed)
