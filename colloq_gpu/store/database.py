"""The connection, its transactions, and the migrations that bring a store up to date."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.errors import Refusal

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))


class Database:
    def __init__(self, path: Path) -> None:
        os.close(os.open(path, os.O_CREAT, 0o600))  # it holds people's environments
        self._connection = sqlite3.connect(path, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        try:
            self._migrate(path)
        except sqlite3.DatabaseError as error:
            raise Refusal(
                "bad_store",
                f"Cannot open the store {path}: {error}. Check that the disk has room. If the "
                "file is damaged, restore a backup, or move it away to start with an empty queue.",
            ) from None

    def _migrate(self, path: Path) -> None:
        version = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise Refusal(
                "bad_store", f"{path} was written by a newer colloq-gpu. Upgrade this one."
            )
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            self.run(f"PRAGMA {pragma}")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN; {script.read_text()}; PRAGMA user_version = {number}; COMMIT"
            )

    def run(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(query, values)

    def value(self, query: str, *values: object) -> Any:
        row = self.run(query, *values).fetchone()
        return row and row[0]

    def put(self, table: str, key: str, **columns: object) -> None:
        """Insert a row, or update the one with that `key`."""
        updates = ", ".join(f"{name} = excluded.{name}" for name in columns)
        self.run(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
            f" ON CONFLICT ({key}) DO UPDATE SET {updates}",
            *columns.values(),
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Never `await` inside one: other requests share the connection."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self._connection.commit()
        except BaseException:
            self._connection.rollback()
            raise

    def close(self) -> None:
        self._connection.close()
