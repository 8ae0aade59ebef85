"""The routes for competitions."""

from pathlib import Path

from ..competitions.board import to_csv
from ..core.errors import bad_input
from ..formats import competition
from ..formats.notebook import MOST_CLEAN_BYTES
from ..formats.requests import Upload
from ..formats.text import MB
from ..service.competitions.catalogue import Competition
from ..system.language import translator
from .api import HURRIED_S, Reply, jobs_reply
from .routing import Call, route

MOST_UPLOAD_BYTES = 64 * 1024 * MB


def _found(call: Call, name: str) -> Competition:
    return call.service.competitions.find(call.person, name)


def _managed(call: Call, name: str) -> Competition:
    call.service.people.require_admin(call.person)
    return _found(call, name)


def _reply(call: Call, found: Competition) -> Reply:
    service, warnings, _ = call.service, [], translator(call.person.language)
    if found.rules.gpu and service.results.slice_mib(found.rules) is None:
        warnings.append(_("No card is given to submissions yet: `colloq-gpu cards give 0`."))
    return {"competition": service.results.record(found), "warnings": warnings}


@route("GET", "/api/competitions")
async def competitions(call: Call) -> Reply:
    visible = call.service.competitions.visible(call.person).values()
    return {"competitions": [call.service.results.record(found) for found in visible]}


@route("PUT", "/api/competitions/{}", MOST_UPLOAD_BYTES, upload=True)
async def create(call: Call, name: str) -> Reply:
    update = bool(call.number("update", 0, 1))
    made = await call.service.competitions.unpack(name, Path(call.content.name), update=update)
    return _reply(call, made)


@route("POST", "/api/competitions/{}/rules")
async def set_rules(call: Call, name: str) -> Reply:
    service, new = call.service, bool(call.number("new", 0, 1))
    service.people.require_admin(call.person)
    if not new:
        _found(call, name)
    if not isinstance(given := call.json(), dict):
        raise bad_input("The rules should be keys and their values.")
    rules = competition.parse(given, service.settings.zone)
    return _reply(call, await service.competitions.set_rules(name, rules, new=new))


@route("PUT", "/api/competitions/{}/files/{}", MOST_UPLOAD_BYTES, upload=True)
async def put_file(call: Call, name: str, part: str) -> Reply:
    file_name, upload = call.handler.get_query_argument("name", ""), Path(call.content.name)
    changed = await call.service.competitions.put(_managed(call, name), part, file_name, upload)
    return _reply(call, changed)


@route("POST", "/api/competitions/{}/check")
async def check(call: Call, name: str) -> Reply:
    found = _managed(call, name)
    warnings = await call.service.competitions.preload_warnings(found.rules)
    entry = await call.service.submissions.check_baseline(call.person, found)
    return {**await jobs_reply(call, [entry], HURRIED_S), "warnings": warnings}


@route("POST", "/api/competitions/{}/open")
async def open_competition(call: Call, name: str) -> Reply:
    return _reply(call, await call.service.competitions.open(_managed(call, name)))


@route("POST", "/api/competitions/{}/rescore")
async def rescore(call: Call, name: str) -> Reply:
    return await jobs_reply(call, call.service.submissions.rescore(_managed(call, name)), 0)


@route("DELETE", "/api/competitions/{}")
async def delete(call: Call, name: str) -> Reply:
    service = call.service
    found = _managed(call, name)
    await service.submissions.delete(found, lambda ids: service.jobs.cancel(call.person, ids))
    return {"deleted": name}


@route("POST", "/api/competitions/{}/submissions", 2 * MOST_CLEAN_BYTES, logged=False, paced=True)
async def submit(call: Call, name: str) -> Reply:
    found, sent = _found(call, name), call.body(Upload)
    entries, warnings = await call.service.submissions.upload(call.person, found, sent, call.began)
    return {**await jobs_reply(call, entries, HURRIED_S), "warnings": warnings}


@route("GET", "/api/competitions/{}/board")
async def board(call: Call, name: str) -> Reply:
    results, found = call.service.results, _found(call, name)
    private = bool(call.number("private", results.private_is_open(found), 1))
    places = results.board(found, call.person, private=private)
    rows = [place._asdict() | {"submission": str(place.submission)} for place in places]
    return {"board": rows, "private": private, "csv": to_csv(places)}
