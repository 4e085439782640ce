"""`mandated.toml`: how this installation runs."""

import re
from itertools import combinations
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from eventlog.events import Price
from eventlog.vocabulary import DEFAULT_EXECUTOR
from executors.kinds import ExecutorSettings
from mandated.assessment.settings import ModelSettings
from mandated.engine.state import Budgets
from mandated.home.checkpoint_settings import CheckpointSettings
from mandated.home.oidc_settings import OidcSettings, is_safe_url
from sources.kinds import AnySourceSettings


class _ConfigTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ServerSettings(_ConfigTable, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:8700"
    hosts: tuple[str, ...] = ()
    """Host names that the panel and the API answer to. IP addresses and localhost always work."""
    panel_url: str | None = None
    """Where people open the panel, if that is not the address that the service listens on."""
    oidc: OidcSettings | None = None

    def __post_init__(self) -> None:
        if self.panel_url and (not is_safe_url(self.panel_url) or any(urlsplit(self.panel_url.rstrip("/"))[2:])):
            raise ValueError("`panel_url` must be an https URL without a path, such as https://agents.example.org")
        host, _, port = self.listen.rpartition(":")
        if not host or not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
            raise ValueError("`listen` must be HOST:PORT, such as 127.0.0.1:8700")

    @property
    def public_url(self) -> str:
        """For links to the panel."""
        return (self.panel_url or f"http://{self.listen}").rstrip("/")

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)


class HealthSettings(_ConfigTable, frozen=True, kw_only=True):
    min_free_megabytes: Annotated[int, msgspec.Meta(ge=0)] = 200
    """With less free disk space than this, no turn starts."""
    max_lag_minutes: Annotated[float, msgspec.Meta(gt=0)] = 20
    notify_url_env: str | None = None
    """The variable with the URL to notify when something needs a person. Such URLs usually hold a secret."""


class Config(_ConfigTable, frozen=True, kw_only=True):
    database: str = "sqlite:///mandated.db"
    keep_transcripts_days: Annotated[float, msgspec.Meta(gt=0, le=36_500)] | None = None
    server: ServerSettings = ServerSettings()
    sources: dict[str, AnySourceSettings] = {}
    executor: ExecutorSettings | None = None
    executors: dict[str, ExecutorSettings] = {}
    model: ModelSettings | None = None
    budgets: Budgets = Budgets()
    health: HealthSettings = HealthSettings()
    checkpoints: CheckpointSettings | None = None

    @property
    def all_executors(self) -> dict[str, ExecutorSettings]:
        return ({DEFAULT_EXECUTOR: self.executor} if self.executor else {}) | self.executors

    @property
    def prices(self) -> dict[str, Price]:
        return {name: settings.price for name, settings in self.all_executors.items() if settings.price}

    def __post_init__(self) -> None:
        self._check_executors()
        for name in self.sources:
            if not re.fullmatch(r"[\w.-]{1,64}", name) or name.startswith("."):
                raise ValueError(f"a Source's name cannot be `{name}`; use letters, digits, `-`, `_` and `.`")
        for (first, one), (second, other) in combinations(self.sources.items(), 2):
            if shared := one.overlap(other):
                raise ValueError(
                    f"the Sources `{first}` and `{second}` both listen to {shared}, so a request there could be "
                    "handled twice, or under the wrong allow list; remove it from one of them"
                )

    def _check_executors(self) -> None:
        for name in self.executors:
            if name == DEFAULT_EXECUTOR:
                raise ValueError(f"`{name}` is the name of [executor]; use that table, or another name")
            if not re.fullmatch(r"[\w.-]{1,64}", name):
                raise ValueError(f"an executor's name cannot be `{name}`; use letters, digits, `-`, `_` and `.`")
        queues: dict[tuple[str, str, str], str] = {}
        for name, settings in self.all_executors.items():
            if remote := settings.temporal:
                first = queues.setdefault((remote.address, remote.namespace, remote.task_queue), name)
                if first != name:
                    raise ValueError(
                        f"{executor_table(first)} and {executor_table(name)} share the `task_queue` "
                        f"{remote.task_queue}, so their workers would take each other's turns; give each its own"
                    )


def executor_table(name: str) -> str:
    return "[executor]" if name == DEFAULT_EXECUTOR else f"[executors.{name}]"
