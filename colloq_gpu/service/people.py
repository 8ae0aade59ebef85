"""Who is asking, and what they may do."""

from typing import NamedTuple

from ..core.errors import Refusal
from ..formats.settings import Settings
from ..system.accounts import Account


class Person(NamedTuple):
    name: str
    account: Account | None
    admin: bool = False
    owner: bool = False  # has the service's own uid, and has proved it on the socket

    def may_manage(self, user: str) -> bool:
        return self.admin or self.name == user


def not_allowed(message: str) -> Refusal:
    return Refusal("not_allowed", message)


class People:
    def __init__(self, settings: Settings, *, shared: bool) -> None:
        self._settings = settings
        self._shared = shared
        self._names = {person.account: name for name, person in settings.people.items()}

    def of_uid(self, uid: int, gid: int) -> Person:
        account = Account.of_uid(uid, gid)
        if not (self._shared or account.is_ours):
            raise not_allowed(
                f"This is {Account.ours().name}'s private service. Unset COLLOQ_GPU_HOME."
            )
        name = self._names.get(account.name, account.name)
        admin = account.is_ours or name in self._settings.admins
        return Person(name, account, admin, owner=account.is_ours)

    def named(self, name: str) -> Person:
        """Someone with a token. A private service can run work under its own account only."""
        known = self._settings.people.get(name)
        account = Account.named(known.account if known else name)
        if name == Account.ours().name:
            account = Account.ours()
        ours = bool(account and account.is_ours)
        admin = ours or name in self._settings.admins
        return Person(name, account if self._shared or ours else None, admin)

    def is_member(self, person: Person, project: str) -> bool:
        if not (defined := self._settings.projects.get(project)):
            return False
        group, account = defined.unix_group, person.account
        return person.name in defined.members or bool(group and account and account.is_in(group))

    def require_admin(self, person: Person, action: str) -> None:
        if not person.admin:
            raise not_allowed(f"Only an admin can {action}. Ask {self._settings.contact}.")
