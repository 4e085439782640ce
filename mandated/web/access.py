"""Checks of a request's host, origin and role, and the panel's session cookie."""

import ipaddress
from typing import Final
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mandated.commands.tokens import Holder, Role
from mandated.home.config import ServerSettings

KEY_HEADER: Final = "x-panel-key"
SESSION_SECONDS: Final = 14 * 86_400
_NO_TOKEN: Final = (
    "this needs a token that has not expired or been revoked; `mandated token create NAME --role ROLE` makes one"
)


def require_known_host(request: Request, server: ServerSettings) -> None:
    """Prevents DNS rebinding: the owner of a domain could point it at this machine to share the origin of the panel."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    known = ("localhost", server.address[0], *server.hosts, urlsplit(server.public_url).hostname or "localhost")
    if not _is_address(name) and not any(each.lower() in (name, host) for each in known):
        raise HTTPException(403, "this host name is not known here; add it to `hosts` under [server]")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def require_same_origin(request: Request) -> None:
    """`same-site` is not enough: every other port of this machine counts as the same site."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    foreign_origin = origin is not None and origin.partition("://")[2].lower() != request.headers["host"].lower()
    if site not in (None, "same-origin") or (site is None and foreign_origin):
        raise HTTPException(403, "requests from other sites are refused")


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def require_role(holder: Holder | None, roles: tuple[Role, ...]) -> Holder:
    if holder is None:
        raise HTTPException(401, _NO_TOKEN)
    if holder.role not in roles:
        needed = " or ".join(roles)
        raise HTTPException(403, f"this needs the role {needed}, and the {holder.person.kind}'s is {holder.role}")
    return holder


def panel_origin(request: Request, panel_url: str | None) -> str:
    """Where the provider sends people back to. No header is believed, since the provider's code is sent there."""
    host, port = request.scope["server"]
    origin = panel_url or (f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    origin = origin.rstrip("/").lower()
    origin = origin.removesuffix(":443" if origin.startswith("https:") else ":80")
    if request.headers.get("origin", origin) != origin:
        raise HTTPException(409, f"open the panel at {origin} to sign in, or change `panel_url` under [server]")
    return origin


def join_secret(cookie: str, key: str) -> str:
    """A session's secret has two halves, and neither is of use alone.

    A browser sends a cookie to every port of a host, so other users of the machine can get hold of it. The key lives in
    the page's storage, which no other port can read; and no script can read the cookie.
    """
    return f"{cookie} {key}"


def session_secret(request: Request) -> str:
    """Empty unless the request has both halves."""
    cookie, key = request.cookies.get(_cookie_name(request)), request.headers.get(KEY_HEADER)
    return join_secret(cookie, key) if cookie and key else ""


def set_cookie(request: Request, response: Response, cookie: str | None) -> Response:
    """None deletes it."""
    response.set_cookie(
        _cookie_name(request),
        cookie or "",
        max_age=SESSION_SECONDS if cookie else 0,
        httponly=True,
        samesite="strict",
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        secure=request.headers.get("origin", "").startswith("https:"),
    )
    return response


def _cookie_name(request: Request) -> str:
    """Two installations on one host must not overwrite each other's cookie."""
    port = request.headers["host"].rpartition(":")[2]
    return f"mandated-{port}" if port.isascii() and port.isdigit() else "mandated"
