"""The routes of the HTTP API. Each hands over to the service, where the rules are."""

import asyncio
import codecs
import os
import time
from typing import Any

from .. import __version__
from ..core.errors import Refusal, bad_input, did_you_mean, quoted
from ..formats import order
from ..formats.limits import MOST_ORDER_BYTES
from ..formats.requests import Booking, CardChange, Ids, Pause, Resume, Shutdown, Until, User, Users
from ..service.forecaster import PATIENT_S
from ..service.jobs import ENDED_SHOWN
from ..service.people import not_allowed
from ..service.service import Mode
from ..store.entries import Entry, Kind
from .routing import Call, route

Reply = dict[str, Any]

_LONGEST_WAIT_S = 60
_ANY_COUNT = 2**53
# How long a reply waits for a fresh forecast. Past that it gives the last one.
HURRIED_S = 1.0


async def jobs_reply(call: Call, entries: list[Entry], patience_s: float) -> Reply:
    service = call.service
    service.judge.advance()
    service.dispatcher.settle_now()
    jobs = await service.records.jobs(entries, call.person, patience_s)
    return {"jobs": jobs, "version": service.books.version}


@route("GET", "/api/service")
async def about(call: Call) -> Reply:
    service = call.service
    return {
        "version": __version__,
        "pid": os.getpid(),
        "mode": service.mode,
        "settings": service.fingerprint,
        "jobs": len(service.books.live),
        "user": call.person.name,
        "admin": call.person.admin,
    }


@route("POST", "/api/service/shutdown")
async def shutdown(call: Call) -> Reply:
    service = call.service
    service.people.require_admin(call.person)
    if call.body(Shutdown).if_idle and (service.is_busy or service.mode is not Mode.ON_DEMAND):
        raise Refusal("busy", "The service is in use.")
    asyncio.get_running_loop().call_soon(service.stopping.set)
    ledger = service.books.ledger
    return {"running": len(ledger.grants), "queued": len(ledger.waiting), "pid": os.getpid()}


@route("POST", "/api/queue")
async def pause(call: Call) -> Reply:
    call.service.people.require_admin(call.person)
    call.service.books.set_paused(paused := call.body(Pause).paused)
    return {"paused": paused}


@route("POST", "/api/jobs", MOST_ORDER_BYTES, logged=False)
async def submit(call: Call) -> Reply:
    service, asked = call.service, order.parse(call.json())
    after = [entry.id for entry in service.jobs.find(call.person, asked.options.after)]
    if asked.options.dry_run:
        rehearsal, warnings = await service.admission.rehearse(call.person, asked, after)
        return {"dry_run": rehearsal, "warnings": warnings}
    entries, warnings = await service.admission.submit(call.person, asked, after)
    return {**await jobs_reply(call, entries, HURRIED_S), "warnings": warnings}


@route("GET", "/api/jobs")
async def jobs(call: Call) -> Reply:
    service, names = call.service, call.listed("ids")
    since = int(call.number("since", 0, _ANY_COUNT))
    await service.books.wait_for_news(since, call.number("wait", 0, _LONGEST_WAIT_S))
    ended = int(call.number("ended", ENDED_SHOWN, 10_000))
    entries = (
        service.jobs.find(call.person, names)
        if names
        else service.jobs.overview(call.person, ended)
    )
    return await jobs_reply(call, entries, 0 if since else PATIENT_S)


@route("POST", "/api/jobs/cancel")
async def cancel(call: Call) -> Reply:
    return await jobs_reply(call, call.service.jobs.cancel(call.person, call.body(Ids).ids), 0)


@route("POST", "/api/jobs/{}/resume", MOST_ORDER_BYTES)
async def resume(call: Call, name: str) -> Reply:
    service, entry = call.service, call.service.jobs.find(call.person, [name])[0]
    if entry.kind is Kind.SUBMISSION:
        service.people.require_admin(call.person)
        return await jobs_reply(
            call, await service.submissions.rerun(call.person, entry), HURRIED_S
        )
    entries, warnings = service.jobs.resume(call.person, name, call.body(Resume).notebooks)
    return {**await jobs_reply(call, entries, HURRIED_S), "warnings": warnings}


@route("GET", "/api/jobs/{}/log")
async def log(call: Call, name: str) -> Reply:
    known, offset = (int(call.number(key, 0, _ANY_COUNT)) for key in ("attempt", "offset"))
    entry, attempt, piece = call.service.jobs.log(call.person, name, known, offset)
    # A character that is cut in two is left for the next piece.
    text, used = codecs.utf_8_decode(piece, "replace", entry.state.ended and len(piece) < 4)
    offset = used + (offset if attempt == known else 0)
    return {"text": text, "attempt": attempt, "offset": offset, "ended": entry.state.ended}


@route("GET", "/api/jobs/{}/notebook")
async def executed_notebook(call: Call, name: str) -> Reply:
    return {"text": (await call.service.jobs.notebook(call.person, name)).decode(errors="replace")}


@route("GET", "/api/cards")
async def cards(call: Call) -> Reply:
    service = call.service
    found = service.records.cards(call.person)
    warnings = service.inventory.notices()
    if not found:
        warnings.append(f"There is no card: {service.inventory.why_no_cards}.")
    return {"cards": found, "warnings": warnings}


@route("POST", "/api/cards")
async def change_cards(call: Call) -> Reply:
    service = call.service
    service.people.require_admin(call.person)
    service.inventory.change(call.body(CardChange), service.books.ledger)
    service.books.set_cards(service.inventory.cards())
    service.dispatcher.settle_now()
    return await cards(call)


@route("GET", "/api/reservations")
async def reservations(call: Call) -> Reply:
    desk = call.service.reservations
    return {
        "reservations": desk.records(call.person),
        "how_to_get_one": desk.how_to_get_one(call.person),
    }


@route("POST", "/api/reservations")
async def reserve(call: Call) -> Reply:
    desk = call.service.reservations
    booked, warnings = desk.add(call.person, call.body(Booking))
    return {"reservation": desk.record(booked, call.person), "warnings": warnings}


@route("POST", "/api/reservations/{}/extend")
async def extend_reservation(call: Call, pasted: str) -> Reply:
    desk = call.service.reservations
    booked, warnings = desk.extend(call.person, pasted, call.body(Until))
    return {"reservation": desk.record(booked, call.person), "warnings": warnings}


@route("DELETE", "/api/reservations/{}")
async def delete_reservation(call: Call, pasted: str) -> Reply:
    desk = call.service.reservations
    return {"reservation": desk.record(desk.delete(call.person, pasted), call.person)}


def _require_owner(call: Call) -> None:
    if not call.person.owner:
        raise not_allowed(
            "A token lets its holder run jobs as that person, so only the account that runs the "
            "service can make one, on the service's own machine."
        )


@route("POST", "/api/tokens")
async def add_token(call: Call) -> Reply:
    _require_owner(call)
    user = call.body(User).user
    return {
        "user": user,
        "token": call.service.store.tokens.issue(user, time.time(), is_link=False),
    }


@route("POST", "/api/links")
async def add_links(call: Call) -> Reply:
    """Only the owner may sign anyone in as an admin."""
    service, names = call.service, list(dict.fromkeys(call.body(Users).users))
    service.people.require_admin(call.person)
    if any(service.people.named(name).admin for name in names):
        _require_owner(call)
    if not (url := service.console_url):
        raise bad_input("The console is not being served. Start `colloq-gpu serve` first.")
    with service.store.transaction():
        tokens = {
            name: service.store.tokens.issue(name, time.time(), is_link=True) for name in names
        }
    return {"links": [{"name": n, "link": f"{url}/sign-in/{token}"} for n, token in tokens.items()]}


@route("DELETE", "/api/tokens/{}")
async def revoke_tokens(call: Call, user: str) -> Reply:
    call.service.people.require_admin(call.person)
    tokens = call.service.store.tokens
    if not (revoked := tokens.revoke(user)):
        hint = did_you_mean(user, tokens.users())[:200]
        raise bad_input(f"{quoted(user)} has no token or link.{hint}")
    return {"user": user, "revoked": revoked}
