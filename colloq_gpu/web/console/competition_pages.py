"""The competitions' pages: the list, a participant's view, and the teacher's."""

import os
import time
from contextlib import suppress
from typing import Any

from ...core.errors import Refusal
from ...core.units import span
from ...formats.competition import CUSTOM, PRESETS
from ...service.competitions.files import DATA_FOLDERS, SINGLE_FILES
from ...store.competitions import Purpose
from ..routing import Call, Document, route
from .rendering import page

_FORECAST_S = 0.05


def _choices(call: Call) -> dict[str, Any]:
    return {"metrics": [*PRESETS, CUSTOM], "environments": list(call.service.settings.environments)}


@route("GET", "/competitions")
async def competitions(call: Call) -> Document:
    service = call.service
    listed = map(service.results.record, service.competitions.visible(call.person).values())
    return page(call.handler, "competitions", competitions=list(listed), **_choices(call))


@route("GET", "/competitions/{}")
async def competition(call: Call, name: str) -> Document:
    service, person, results = call.service, call.person, call.service.results
    found = service.competitions.find(person, name)
    sent = await service.records.jobs(results.entries(found, person.name), person, _FORECAST_S)
    private = results.private_is_open(found)
    return page(
        call.handler,
        "competition",
        competition=results.record(found),
        sent=[job for job in sent if job["purpose"] is not Purpose.BASELINE],
        left_today=service.submissions.left_today(person, found, time.time()),
        board=results.board(found, person, private=private),
        private=private,
    )


@route("GET", "/competitions/{}/manage")
async def manage(call: Call, name: str) -> Document:
    service, person, results = call.service, call.person, call.service.results
    service.people.require_admin(person)
    found = service.competitions.find(person, name)
    has_cuda = False
    with suppress(Refusal):
        has_cuda = await service.competitions.can_use_a_gpu(found.rules)
    record, path = results.record(found), found.folder.path
    sent = await service.records.jobs(results.entries(found, None), person, _FORECAST_S)
    baseline = record["baseline"] and service.jobs.find(person, [record["baseline"]])[0]
    return page(
        call.handler,
        "manage",
        competition=record,
        time_limit=span(found.rules.time_limit),
        weights=found.rules.weights,
        has_cuda=has_cuda,
        slice_mib=results.slice_mib(found.rules),
        files={part: (path / part).exists() for part in SINGLE_FILES},
        folders={
            p: sorted(os.listdir(path / p)) if (path / p).is_dir() else [] for p in DATA_FOLDERS
        },
        baseline=baseline and service.records.job(baseline, person),
        summary=results.summary(found),
        sent=sent,
        **_choices(call),
    )
