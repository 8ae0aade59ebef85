"""No two services on a machine manage one card.

A lock is an abstract socket: any user can take it, and it ends with its holder.
"""

import socket


class CardLocks:
    def __init__(self) -> None:
        self._held: dict[str, socket.socket] = {}

    def take(self, uuid: str) -> bool:
        if uuid not in self._held:
            lock = socket.socket(socket.AF_UNIX)
            try:
                lock.bind(f"\0colloq-gpu/{uuid}")
            except OSError:
                lock.close()
                return False
            self._held[uuid] = lock
        return True

    def release_all(self) -> None:
        while self._held:
            self._held.popitem()[1].close()
