"""`mandated.toml`: how this installation runs."""

import re
from itertools import combinations
from typing import Annotated

import msgspec

from executors.kinds import ExecutorSettings
from mandated.assessment.settings import ModelSettings
from mandated.engine.state import Budgets
from sources.kinds import AnySourceSettings


class _Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ServerSettings(_Table, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:8700"
    hosts: tuple[str, ...] = ()
    """Names, besides addresses and localhost, under which the panel and the API may be reached."""

    def __post_init__(self) -> None:
        host, _, port = self.listen.rpartition(":")
        if not host or not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
            raise ValueError("`listen` must be HOST:PORT, such as 127.0.0.1:8700")

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)


class HealthSettings(_Table, frozen=True, kw_only=True):
    min_free_megabytes: Annotated[int, msgspec.Meta(ge=0)] = 200
    """Below this, turns wait."""
    max_lag_minutes: Annotated[float, msgspec.Meta(gt=0)] = 20
    notify_url_env: str | None = None
    """Names the URL that is told when something needs a person. Such URLs usually hold a secret."""


class Config(_Table, frozen=True, kw_only=True):
    database: str = "sqlite:///mandated.db"
    server: ServerSettings = ServerSettings()
    sources: dict[str, AnySourceSettings] = {}
    executor: ExecutorSettings | None = None
    model: ModelSettings | None = None
    budgets: Budgets = Budgets()
    health: HealthSettings = HealthSettings()

    def __post_init__(self) -> None:
        for name in self.sources:
            if not re.fullmatch(r"[\w.-]{1,64}", name) or name.startswith("."):
                raise ValueError(f"a Source's name is letters, digits, `-`, `_` and `.`, and `{name}` is not")
        for (first, one), (second, other) in combinations(self.sources.items(), 2):
            if shared := one.overlap(other):
                raise ValueError(
                    f"the Sources `{first}` and `{second}` both listen to {shared}, so a request there could be "
                    "served twice, or by the wrong list; give it to one of them"
                )
