"""The `[sources.NAME]` table of a Feishu or Lark app."""

import re
from typing import ClassVar, Final, Literal

from sources.configuration import require_api_url, require_variable_names
from sources.port import SourceSettings

ID_TAIL: Final = r"[0-9A-Za-z_-]{1,100}"
"""What follows the prefix of an id. Ids go into URL paths and Thread keys, so nothing else is accepted."""


class FeishuConfig(SourceSettings, frozen=True, kw_only=True):
    scopes: ClassVar[tuple[str, ...] | None] = ("groups", "direct")

    app_id: str
    app_secret_env: str | None = None
    chats: tuple[str, ...] = ()
    events: Literal["websocket", "callback"] = "websocket"
    verification_token_env: str | None = None
    encrypt_key_env: str | None = None
    api_url: str = "https://open.feishu.cn"
    bot: str | None = None
    """The bot's own open_id. Feishu is asked for it, so it is needed only to read files offline."""
    poll_seconds: float = 300
    connected_poll_seconds: float = 3600
    """Used instead of a shorter `poll_seconds` while the long connection is healthy."""

    def __post_init__(self) -> None:
        _require_id("app_id", self.app_id, "cli_", "the App ID on the app's Credentials page")
        for chat in self.chats:
            _require_id("chats", chat, "oc_", "a group's id, not its name; `mandated doctor` lists the bot's groups")
        if self.bot is not None:
            _require_id("bot", self.bot, "ou_", "the bot's open_id, which `mandated doctor` prints")
        require_variable_names(self, "app_secret_env", "verification_token_env", "encrypt_key_env")
        if self.events == "callback" and self.verification_token_env is None:
            raise ValueError('`events = "callback"` needs `verification_token_env`, or anyone could post events')
        for key in ("poll_seconds", "connected_poll_seconds"):
            if not 0 < getattr(self, key) <= 86_400:
                raise ValueError(f"`{key}` must be above 0 and at most 86400")
        require_api_url(
            self.api_url, "`api_url` must be a host such as https://open.feishu.cn or https://open.larksuite.com"
        )
        if self.api_url.rstrip("/").endswith("/open-apis"):
            raise ValueError("`api_url` must end before /open-apis")

    def is_bot(self, login: str) -> bool:
        return self.bot is not None and login.lower() == self.bot.lower()

    def overlap(self, other: SourceSettings) -> str | None:
        return f"the app {self.app_id}" if isinstance(other, FeishuConfig) and other.app_id == self.app_id else None

    def listened_places(self) -> tuple[str, ...]:
        return tuple(self.chats)


def _require_id(key: str, value: str, prefix: str, meaning: str) -> None:
    if not re.fullmatch(prefix + ID_TAIL, value):
        raise ValueError(f"`{key}` takes an id that starts with {prefix}: {meaning}")
