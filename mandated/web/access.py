"""Checks of a request's host and origin, and the panel's session cookie."""

import ipaddress
import time
from typing import Final

from cryptography.fernet import Fernet, InvalidToken
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from mandated.home.config import ServerSettings

KEY_HEADER: Final = "x-panel-key"
_SESSION_SECONDS: Final = 14 * 86_400


def require_known_host(request: Request, server: ServerSettings) -> None:
    """Prevents DNS rebinding: the owner of a domain could point it at this machine to share the origin of the panel."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    known = ("localhost", server.address[0], *server.hosts)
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


def seal(token: str) -> tuple[str, str]:
    """Returns an encrypted cookie and its key. Neither is of use alone, and the service stores nothing.

    A browser sends a cookie to every port of a host, so other users of the machine can get hold of it. The key lives in
    the page's storage, which no other port can read; and no script can read the cookie.
    """
    key = Fernet.generate_key()
    return Fernet(key).encrypt(token.encode()).decode(), key.decode()


def session_token(request: Request) -> str | None:
    sealed, key = request.cookies.get(_cookie_name(request), ""), request.headers.get(KEY_HEADER, "")
    try:
        # Fernet's own check of the age would end every new session when the clock is put back by a minute.
        fernet = Fernet(key)
        fresh = abs(time.time() - fernet.extract_timestamp(sealed)) <= _SESSION_SECONDS
        return fernet.decrypt(sealed).decode() if fresh else None
    except (InvalidToken, ValueError):
        return None


def set_session(request: Request, response: Response, sealed: str | None) -> Response:
    """None ends the session."""
    response.set_cookie(
        _cookie_name(request),
        sealed or "",
        max_age=_SESSION_SECONDS if sealed else 0,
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
