"""Moves the Threads of a renamed repository, so that a webhook under the new name finds their Tickets."""

from sources.forge.client import Client
from sources.forge.payloads import Repository
from sources.forge.refusals import ignore_refusal
from sources.forge.threads import find_thread
from sources.forge.translation import moved
from sources.port import Intake


async def move_threads(source: str, client: Client, intake: Intake, repository: Repository) -> None:
    """It asks the API only if a watched Thread has another name of `repository`."""
    names = {name.lower() for name in await intake.names_of(f"{source}:{repository.full_name}", str(repository.id))}
    watched = filter(None, [find_thread(each.thread) for each in await intake.watched()])
    threads = [each for each in watched if each.place.lower() in names and each.repository != repository.full_name]
    for name in sorted({each.repository for each in threads}):
        with ignore_refusal(403, 404, 410):
            # The webhook may be a late one, and another repository may have taken the old name.
            now = await client.endpoints(name).repository()
            if now.id == repository.id and now.full_name != name:
                olds = [each for each in threads if each.repository == name]
                await intake.receive(
                    [moved(old, old._replace(repository=now.full_name), None, public=now.is_public) for old in olds]
                )
