"""What one process serves from."""

from mandated.commands.requests import Context
from mandated.home.folder import NotReady
from mandated.home.installation import Installation
from mandated.service.passes import Service
from mandated.web.holders import Holders
from mandated.web.hooks import Hooks


class Node:
    """Until it has a Service it only reads: commands and hooks are answered with 503."""

    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.home = installation.home
        self.holders = Holders(self.home)
        self.service: Service | None = None
        self.hooks: Hooks | None = None

    def write_through(self, service: Service | None) -> None:
        self.service, self.hooks = service, Hooks(service) if service else None

    @property
    def context(self) -> Context:
        if self.service is None:
            raise NotReady("this service only reads at the moment; send commands to the active one")
        return Context(self.service.writer, self.installation)
