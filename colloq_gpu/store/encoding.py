"""The JSON columns. Every field is stored by name, so that a later release can add one."""

import json
from dataclasses import asdict

from ..core.cards import Role
from ..core.claims import Bucket, Claim, Need, Terms
from ..core.reasons import Reason
from ..system.accounts import Account
from .entries import Box, Mount, Remote, Walls, Work


def dump_request(claim: Claim) -> str:
    terms = claim.terms
    return json.dumps(
        {
            "need": terms.need._asdict(),
            "limit_s": terms.limit_s,
            "reservations": sorted(terms.reservations),
            "target": terms.target,
            "bucket": terms.bucket and terms.bucket._asdict(),
            "not_before": claim.not_before,
            "not_after": claim.not_after,
            "after": claim.after,
            "now_or_never": claim.now_or_never,
            "put_back": claim.put_back,
        }
    )


def load_request(claim_id: int, user: str, order: int, text: str) -> Claim:
    stored = json.loads(text)
    need, bucket = stored.pop("need"), stored.pop("bucket")
    terms = Terms(
        Need(**need | {"models": tuple(need["models"]), "role": Role(need["role"])}),
        stored.pop("limit_s"),
        frozenset(stored.pop("reservations")),
        stored.pop("target"),
        bucket and Bucket(**bucket),
    )
    return Claim(claim_id, user, terms, order, **stored | {"after": tuple(stored["after"])})


def dump_work(work: Work | None) -> str | None:
    if work is None:
        return None
    stored = asdict(work) | {"account": work.account._asdict()}
    for name, part in (("box", work.box), ("walls", work.walls)):
        if part:
            stored[name]["mounts"] = [mount._asdict() for mount in part.mounts]
    return json.dumps(stored)


def load_work(text: str | None) -> Work | None:
    if text is None:
        return None
    stored = json.loads(text)
    for name, kind in (("box", Box), ("walls", Walls)):
        if part := stored[name]:
            stored[name] = kind(**part | {"mounts": [Mount(**mount) for mount in part["mounts"]]})
    return Work(**stored | {"account": Account(**stored["account"])})


def dump_remote(remote: Remote | None) -> str | None:
    return json.dumps(asdict(remote)) if remote else None


def load_remote(text: str | None) -> Remote | None:
    return Remote(**json.loads(text)) if text else None


def dump_reason(reason: Reason | None) -> str | None:
    return json.dumps(reason.as_json()) if reason else None


def load_reason(text: str | None) -> Reason | None:
    return Reason.from_json(json.loads(text)) if text else None
