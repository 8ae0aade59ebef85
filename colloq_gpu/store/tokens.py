"""Tokens for the HTTP API. They are long and random, so a plain hash keeps them safe."""

import secrets
from hashlib import sha256

from .database import Database


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, database: Database) -> None:
        self._db = database

    def issue(self, user: str, now: float) -> str:
        token = secrets.token_hex(24)
        self._db.run("INSERT INTO tokens VALUES (?, ?, ?)", _hash(token), user, now)
        return token

    def user_of(self, token: str) -> str | None:
        user: str | None = self._db.value("SELECT user FROM tokens WHERE hash = ?", _hash(token))
        return user

    def revoke(self, user: str) -> int:
        return self._db.run("DELETE FROM tokens WHERE user = ?", user).rowcount
