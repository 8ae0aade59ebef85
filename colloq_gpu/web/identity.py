"""Who is calling: known by a token, by the console's cookie, or on our socket by their uid."""

import hmac
import os
import socket
import struct
from functools import cache
from typing import TYPE_CHECKING, Any

from tornado import web

from ..core.errors import N_, Refusal
from ..formats.spawning import HubUser
from ..service.people import Person
from ..service.service import Service
from .routing import Peer

if TYPE_CHECKING:
    from .handler import Handler

COOKIE = "colloq-gpu"
HUB_PATH = "services/colloq-gpu"
_CREDENTIALS = struct.Struct("iII")


def peer_of(handler: web.RequestHandler) -> Peer | None:
    """The process at the other end of a unix socket, as the kernel vouches."""
    end = handler.request.connection.stream.socket  # type: ignore[union-attr]
    if not end or end.family != socket.AF_UNIX:
        return None
    raw = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(raw))


def xsrf_token(service: Service, handler: web.RequestHandler) -> str:
    """Our own pages have it. Another site can make a browser send the cookie, but not this."""
    secret, cookie = service.store.notes.secret("xsrf"), handler.get_cookie(COOKIE, "") or ""
    return hmac.new(secret.encode(), cookie.encode(errors="replace"), "sha256").hexdigest()


def hub_oauth(service: Service) -> Any:
    """None unless a Hub has made itself known."""
    base_url, api_url = service.store.notes.get("hub_base_url"), service.hub.api_url
    return _oauth(service.hub.token, api_url, base_url) if base_url and api_url else None


@cache
def _oauth(token: str, api_url: str, base_url: str) -> Any:
    from jupyterhub.services.auth import HubOAuth

    return HubOAuth(
        api_token=token,
        api_url=api_url,
        hub_prefix=f"{base_url}hub/",
        base_url=f"{base_url}{HUB_PATH}/",
        oauth_client_id="service-colloq-gpu",
        cache_max_age=60,
    )


async def _of_hub_token(service: Service, token: str) -> Person | None:
    if not (oauth := hub_oauth(service)) or not token.isalnum():
        return None
    user = await oauth.user_for_token(token, sync=False)
    if not user or not oauth.check_scopes({"access:services!service=colloq-gpu"}, user):
        return None
    person = service.servers.meet(HubUser(user=user["name"], groups=user.get("groups", [])))
    admin = user.get("admin") or person.name in service.settings.admins
    return person._replace(account=None, admin=bool(admin))


async def caller(service: Service, handler: "Handler") -> Person:
    request = handler.request
    token = request.headers.get("Authorization", "").partition(" ")[2].strip()
    if not token and handler.settings["trusts_uid"] and (peer := peer_of(handler)):
        return service.people.of_uid(peer.uid, peer.gid)
    hubs = os.environ.get("COLLOQ_GPU_HUB_TOKEN", "").strip().encode(errors="replace")
    if token and hubs and hmac.compare_digest(token.encode(errors="replace"), hubs):
        return Person("(hub)", None, is_hub=True)
    if token and (person := service.people.of_server(token)):
        return person
    cookie = "" if token else handler.get_cookie(COOKIE, "") or ""
    if holder := service.store.tokens.holder(token or cookie):
        person = service.people.named(holder[0], is_link=holder[1])
    elif not (person := await _of_hub_token(service, cookie)):
        raise Refusal(
            "not_signed_in",
            f"{'That token is not valid' if token else 'This needs a token'}. An admin makes one "
            "with `colloq-gpu token add NAME`; set COLLOQ_GPU_TOKEN to it.",
        )
    if token:
        return person
    given = request.headers.get("X-XSRFToken", "").encode(errors="replace")
    if request.method != "GET" and not hmac.compare_digest(
        given, xsrf_token(service, handler).encode()
    ):
        raise Refusal("not_allowed", N_("This page is out of date. Load it again."))
    return person._replace(language=handler.language)
