"""Finds the repositories that `owner/*` stands for."""

from datetime import datetime

from sources.forge.client import Client
from sources.forge.payloads import Repository


async def configured(client: Client) -> list[Repository]:
    return [repository for entry in client.settings.repositories for repository in await of_entry(client, entry)]


async def of_entry(client: Client, entry: str) -> list[Repository]:
    return (
        await repositories_of(client, entry) if entry.endswith("/*") else [await client.endpoints(entry).repository()]
    )


async def repositories_of(client: Client, entry: str) -> list[Repository]:
    """The owner's repositories that the credentials were given access to."""
    found = await client.endpoints(entry).accessible()
    return [repository for repository in found if is_under(entry, repository.full_name) and not repository.archived]


async def notified(client: Client, entry: str, since: datetime) -> tuple[list[Repository], int]:
    """The owner's repositories that notified the bot, member or not, and the seconds to wait before asking again."""
    found, wait = await client.endpoints(entry).notifying(since)
    return [repository for repository in found if is_under(entry, repository.full_name)], wait


def is_under(entry: str, name: str) -> bool:
    return name.lower().startswith(entry.lower().removesuffix("*"))
