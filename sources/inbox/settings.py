"""The configuration of an inbox."""

from collections.abc import Mapping
from pathlib import Path

from sources.port import Source, SourceSettings


class InboxSettings(SourceSettings, frozen=True, kw_only=True, tag="inbox"):
    token_env: str | None = None
    """Names the bearer token of its webhook. Without one it takes files only."""

    def open(self, name: str, home: Path, environ: Mapping[str, str]) -> Source:
        from sources.inbox.source import Inbox

        return Inbox(name, home / f"{name}.replies.jsonl", environ.get(self.token_env or "") or None, self.token_env)
