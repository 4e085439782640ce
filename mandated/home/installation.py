"""Builds the Sources, the Executors and the router that the configuration names."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from eventlog.arrivals import source_of
from eventlog.masking import pieces_of
from eventlog.untrusted import BadInput
from executors.kinds import open_executor
from executors.port import Executor, ExecutorError
from mandated.home.config import executor_table
from mandated.home.folder import Home
from mandated.home.hosted_places import hosted_place
from mandated.home.submodules import Submodules
from mandated.home.toml_files import nearest
from projections.records import Ticket
from sources.port import Source

if TYPE_CHECKING:
    from mandated.assessment.model import ModelRouter
    from mandated.home.oidc import Provider


class Installation:
    """Each adapter is built when it is first needed, so a command pays only for the imports that it uses."""

    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self.home = home
        self.environ = environ
        self.config = home.config
        self.budgets = self.config.budgets
        self.has_model = self.config.model is not None
        self.candidates_per_call = self.config.model.candidates_per_call if self.config.model else 1
        self.has_executor = bool(self.config.all_executors)
        self.submodules = Submodules(self.config, lambda: self.sources)
        self._secrets: tuple[list[str], list[str]] = [], []
        """The secrets as they were last held, and their pieces."""

    @cached_property
    def sources(self) -> dict[str, Source]:
        return {name: each.open(name, self.home.path, self.environ) for name, each in self.config.sources.items()}

    @cached_property
    def executors(self) -> dict[str, Executor]:
        min_free_bytes, access = self.config.health.min_free_megabytes * 1024**2, self.submodules.access
        home, tables = self.home.path, self.config.all_executors
        keys = [key for each in (*tables.values(), *self.config.sources.values()) for key in each.key_files(home)]
        return {
            name: open_executor(settings, home, self.environ, self.secrets, min_free_bytes, access, keys)
            for name, settings in tables.items()
        }

    def publisher_of(self, ticket: Ticket) -> Executor:
        """The Executor that made the Ticket's commits, or else the one that it has now. Raises ExecutorError."""
        if found := self.executors.get(ticket.last_executor) or self.executors.get(ticket.executor):
            return found
        raise ExecutorError(missing_executor(ticket))

    @cached_property
    def router(self) -> "ModelRouter | None":
        if self.config.model is None:
            return None
        from mandated.assessment.model import ModelRouter

        return ModelRouter(self.config.model, self.environ)

    @cached_property
    def sign_in_provider(self) -> "Provider | None":
        if self.config.server.oidc is None:
            return None
        from mandated.home.oidc import Provider

        return Provider(self.config.server.oidc, self.config.server.panel_url, self.environ)

    def source(self, name: str | None) -> Source:
        """The Source with this name. The name may be None if there is only one Source."""
        if not self.sources:
            raise BadInput(f"{self.home.config_file} names no Source; add a [sources.NAME] table")
        if name is None and len(self.sources) > 1:
            raise BadInput(f"there are several Sources; choose with --source: {', '.join(self.sources)}")
        if name is not None and name not in self.sources:
            raise BadInput(f"there is no Source `{name}`; {nearest(name, self.sources)}")
        return self.sources[name or next(iter(self.sources))]

    def place(self, thread: str) -> str | None:
        source = self.sources.get(source_of(thread))
        return source.place(thread) if source else None

    def workplace(self, source: str) -> str | None:
        return self._workplaces.get(source)

    @cached_property
    def _workplaces(self) -> dict[str, str | None]:
        sources = self.config.sources.items()
        return {name: hosted_place(self.config, each.repository) for name, each in sources if each.repository}

    def listens(self, thread: str) -> bool:
        source = self.sources.get(source_of(thread))
        return source is not None and source.listens(thread)

    async def confirm_place(self, thread: str, place_id: str | None) -> None:
        """Raises SourceError or Later unless the Thread's name still leads to the repository with this id."""
        if place_id and (source := self.sources.get(source_of(thread))):
            await source.confirm_place(thread, place_id)

    def secrets(self) -> list[str]:
        """Every secret that the service holds, split into the pieces that `masked` looks for."""
        parts = (*self.sources.values(), *self.executors.values(), self.router)
        held = [secret for part in parts if part for secret in part.secrets()]
        if variable := self.config.health.notify_url_env:
            held.append(self.environ.get(variable, ""))
        if (checkpoints := self.config.checkpoints) and checkpoints.is_url:
            held.append(checkpoints.to)
        if oidc := self.config.server.oidc:
            held.append(self.environ.get(oidc.client_secret_env, ""))
        if held != self._secrets[0]:
            self._secrets = held, pieces_of(held)
        return self._secrets[1]

    async def aclose(self) -> None:
        built = vars(self)
        for part in (*built.get("sources", {}).values(), built.get("router")):
            if part:
                await part.aclose()


def missing_executor(ticket: Ticket) -> str:
    """No other executor stands in, since it may be allowed more."""
    return (
        f"mandated.toml has no {executor_table(ticket.executor)}. Add it, or name another executor in the policy; "
        f"then run `mandated retry {ticket.id}`"
    )
