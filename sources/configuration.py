"""Checks and lookups that several Sources need for their configuration."""

from collections.abc import Mapping
from typing import Final
from urllib.parse import urlsplit

LOOPBACK: Final = ("localhost", "127.0.0.1", "::1")


def secret_in(environ: Mapping[str, str], variable: str | None) -> str:
    """Empty if there is no variable, or it is not set."""
    return environ.get(variable, "").strip() if variable else ""


def require_variable_names(settings: object, *keys: str, token_prefixes: tuple[str, ...] = ()) -> None:
    for key in keys:
        name = getattr(settings, key)
        # The message does not repeat the value, which may be the secret itself.
        if name is not None and (not (name.isascii() and name.isidentifier()) or name.startswith(token_prefixes)):
            raise ValueError(f"`{key}` takes the name of an environment variable, not the secret")


def require_api_url(api_url: str, advice: str) -> None:
    """`advice` is the message for a URL of the wrong form."""
    url = urlsplit(api_url)
    if url.scheme not in ("http", "https") or not url.hostname or url.query or url.fragment:
        raise ValueError(advice)
    # Reading the port raises ValueError if it is not a number.
    if url.port == 0:
        raise ValueError("the port of `api_url` must not be 0")
    if url.scheme == "http" and url.hostname not in LOOPBACK:
        raise ValueError("`api_url` must use https, because the credentials are sent there")
