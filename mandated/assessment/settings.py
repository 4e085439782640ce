"""The `[model]` table of the configuration."""

from typing import Annotated, Any, Final
from urllib.parse import urlsplit

import msgspec

_SET_BY_THE_ROUTER: Final = ("model", "messages", "stream")


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    base_url: str
    name: Annotated[str, msgspec.Meta(min_length=1)]
    api_key_env: str | None = None
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=3_600)] = 120
    """For one call, with the steps in which it loads skills."""
    calls_per_day: Annotated[int, msgspec.Meta(ge=1)] = 2_000
    bytes_per_call: Annotated[int, msgspec.Meta(ge=2_000)] = 48_000
    """Counts the cards, not the system prompt. Bytes follow tokens more closely across scripts than characters do."""
    candidates_per_call: Annotated[int, msgspec.Meta(ge=1)] = 20
    """Bounds the length of the answer."""
    options: dict[str, Any] = {}
    """Added to the body of each request, such as `reasoning_effort`."""

    def __post_init__(self) -> None:
        url = urlsplit(self.base_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("base_url must be an http:// or https:// address")
        if url.username is not None:
            raise ValueError("base_url must hold no credentials; name the key's variable in api_key_env")
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise ValueError("api_key_env must be the name of an environment variable, not the key itself")
        for key in _SET_BY_THE_ROUTER:
            if key in self.options:
                raise ValueError(f"options cannot set `{key}`")
