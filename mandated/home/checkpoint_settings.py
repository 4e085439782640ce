"""`[checkpoints]`: where the service sends a checkpoint every hour."""

import re
from urllib.parse import urlsplit

import msgspec


class CheckpointSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    to: str
    """A file, or a URL. Any part of a URL after the host may be a secret, so no message quotes it."""

    def __post_init__(self) -> None:
        if not self.to or self.to != self.to.strip() or not self.to.isprintable():
            raise ValueError("`to` must be a path or a URL, without control characters or spaces around it")
        if self.is_url and not _origin(self.to):
            raise ValueError(
                "`to` must be a path, or an http:// or https:// URL with a valid host and port."
                " In a password, write `/`, `?` and `#` as %2F, %3F and %23; after the host, write `@` as %40"
            )

    @property
    def is_url(self) -> bool:
        return "://" in self.to or self.to.lower().startswith(("http:", "https:"))

    @property
    def shown(self) -> str:
        """The destination, safe to record and to print."""
        return f"{_origin(self.to)}/[hidden]" if self.is_url else self.to


def _origin(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    # With a `/` in the password, the user's name and half the password would pass for the host and the port.
    if not valid or "@" in re.sub(r"^[^/]*//[^/?#]*", "", url):
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
