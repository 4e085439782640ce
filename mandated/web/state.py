"""The state that all requests of one process share."""

from mandated.commands.requests import Context
from mandated.home.folder import NotReady
from mandated.home.installation import Installation
from mandated.service.passes import Service
from mandated.web.hooks import Hooks
from mandated.web.token_lookup import TokenLookup


class AppState:
    """Without a Service it is read-only: commands and webhooks get status 503."""

    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.home = installation.home
        self.tokens = TokenLookup(self.home)
        self.service: Service | None = None
        self.hooks: Hooks | None = None

    def set_service(self, service: Service | None) -> None:
        self.service, self.hooks = service, Hooks(service) if service else None

    @property
    def context(self) -> Context:
        if self.service is None:
            raise NotReady("this service only reads at the moment; send commands to the active one")
        return Context(self.service.writer, self.installation)
