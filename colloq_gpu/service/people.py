"""Who is asking, and what they may do."""

from typing import NamedTuple

from ..core.errors import N_, Refusal, Worded, quoted
from ..formats.settings import Project, Settings
from ..store.entries import Entry, Kind
from ..store.seats import Seat
from ..store.tokens import token_hash
from ..system.accounts import Account
from ..system.language import translator


class Person(NamedTuple):
    name: str
    account: Account | None
    admin: bool = False
    local: bool = False  # known by their uid on the socket, not by a token
    server: str | None = None  # the Jupyter server whose token they have
    language: str = "en"
    has_token: bool = False  # which lets them run jobs, as a sign-in link does not
    is_hub: bool = False

    @property
    def owner(self) -> bool:
        return self.local and bool(self.account and self.account.is_ours)

    def may_see(self, entry: Entry) -> bool:
        """Jobs stand in the open queue. What someone does in their own server is theirs."""
        return entry.kind in (Kind.JOB, Kind.SUBMISSION) or self.may_manage(entry.user)

    def may_read_outputs(self, entry: Entry) -> bool:
        return self.admin or (self.name == entry.user and not (entry.work and entry.work.veiled))

    def may_manage(self, user: str) -> bool:
        return self.admin or self.name == user


def not_allowed(message: str) -> Refusal:
    return Refusal("not_allowed", message)


class People:
    def __init__(self, settings: Settings, seats: dict[str, Seat], *, shared: bool) -> None:
        self._seats = seats
        self._settings = settings
        self._shared = shared
        self._names = {person.account: name for name, person in settings.people.items()}

    def of_uid(self, uid: int, gid: int) -> Person:
        account = Account.of_uid(uid, gid)
        if not (self._shared or account.is_ours):
            raise not_allowed(
                f"This is {Account.ours().name}'s private service. Unset COLLOQ_GPU_HOME."
            )
        on_the_hub = [seat.user for seat in self._seats.values() if seat.account == account]
        usual = on_the_hub[0] if len(on_the_hub) == 1 and not account.is_ours else account.name
        name = self._names.get(account.name, usual)
        admin = account.is_ours or name in self._settings.admins
        return Person(name, account, admin, local=True)

    def named(self, name: str, *, is_link: bool = False) -> Person:
        """Someone with a token. A private service can run work under its own account only."""
        known = self._settings.people.get(name)
        account = Account.named(known.account if known else name)
        if name == Account.ours().name:
            account = Account.ours()
        ours = bool(account and account.is_ours)
        admin = ours or name in self._settings.admins
        return Person(
            name, None if is_link else self._usable(account), admin, has_token=not is_link
        )

    def of_server(self, token: str) -> Person | None:
        """Never an admin: whatever runs in a server can read its token."""
        wanted = token_hash(token)
        for seat in self._seats.values():
            for server in seat.servers.values():
                if server.token_hash == wanted:
                    return Person(
                        seat.user,
                        self._usable(seat.account),
                        server=server.name,
                        language=seat.language or "en",
                    )
        return None

    def _usable(self, account: Account | None) -> Account | None:
        return account if account and (self._shared or account.is_ours) else None

    def is_member(self, person: Person, project: str) -> bool:
        defined = self._settings.projects.get(project)
        return bool(defined and self.belongs(person, defined))

    def require_target(self, person: Person, target: str | None) -> None:
        users = self._settings.targets.get(target or "")
        if users and not (person.admin or self.belongs(person, users)):
            raise not_allowed(
                f"The target {quoted(target)} is not yours to use. Ask {self.contact(person)}."
            )

    def belongs(self, person: Person, defined: Project) -> bool:
        if (seat := self._seats.get(person.name)) and defined.hub_group in seat.groups:
            return True
        group, account = defined.unix_group, person.account
        return person.name in defined.members or bool(group and account and account.is_in(group))

    def require_hub(self, person: Person) -> None:
        account = self._settings.servers.hub_account
        named = person.local and person.account and person.account.name == account
        if not (person.owner or named or person.is_hub):
            raise not_allowed(
                "Only the Hub can do this. If it runs under another account than the service, "
                "name that as servers.hub_account in config.toml. On another machine, its "
                "COLLOQ_GPU_TOKEN must be the service's COLLOQ_GPU_HUB_TOKEN."
            )

    def require_admin(self, person: Person) -> None:
        if not person.admin:
            raise Worded(
                "not_allowed",
                N_("Only an admin can do this. Ask {contact}."),
                contact=self.contact(person),
            )

    def contact(self, person: Person) -> str:
        return self._settings.contact or translator(person.language)(N_("the admin"))
