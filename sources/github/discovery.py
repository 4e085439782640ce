"""Finds the repositories that `owner/*` stands for."""

from datetime import datetime

from sources.github.client import Client, timestamp
from sources.github.credentials import App
from sources.github.payloads import Payload, Repository
from sources.github.refusals import ignore_refusal


class _InstallationRepositories(Payload, frozen=True):
    repositories: tuple[Repository, ...]


class _Notification(Payload, frozen=True):
    repository: Repository


async def configured(client: Client) -> list[Repository]:
    found = []
    for entry in client.settings.repositories:
        many = entry.endswith("/*")
        found += await repositories_of(client, entry) if many else [await client.endpoints(entry).repository()]
    return found


async def repositories_of(client: Client, entry: str) -> list[Repository]:
    """The owner's repositories that the credentials were given access to."""
    api, url = client.endpoints(entry), client.transport.url
    if isinstance(client.credentials, App):
        granted = api.each_page(url("/installation/repositories"), _InstallationRepositories)
        found = [repository async for page in granted for repository in page.content.repositories]
    else:
        own = api.each_page(url("/user/repos"), list[Repository])
        found = [repository async for page in own for repository in page.content]
    return [repository for repository in found if is_under(entry, repository.full_name) and not repository.archived]


async def notified(client: Client, entry: str, since: datetime) -> tuple[list[Repository], int]:
    """The owner's repositories that notified the bot, member or not, and the seconds to wait before asking again."""
    found, wait = [], 0
    # Only a classic token can read notifications.
    if not isinstance(client.credentials, App):
        # With only the day, the URL stays the same between rounds, so an unchanged response costs no quota.
        day = since.replace(hour=0, minute=0, second=0)
        url = client.transport.url("/notifications", all="true", participating="true", since=timestamp(day))
        with ignore_refusal(403, 404):
            async for page in client.endpoints(entry).each_page(url, list[_Notification]):
                found += [item.repository for item in page.content if is_under(entry, item.repository.full_name)]
                wait = int(page.headers.get("x-poll-interval", wait))
    return found, wait


def is_under(entry: str, name: str) -> bool:
    return name.lower().startswith(entry.lower().removesuffix("*"))
