"""The maintenance that can run inside a live service. Whoever serves the control socket imports this module."""

from mandated.commands.requests import Context, Request
from mandated.maintenance.rebuilding import rebuild
from mandated.maintenance.redact.erasing import Redact as Redact
from mandated.queries.answers import Json


class Rebuild(Request, frozen=True):
    async def perform(self, context: Context) -> Json:
        return {"events": await rebuild(context.writer, context.installation.home.database, context.progress)}
