"""The REST endpoints of one repository."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TypeVar
from urllib.parse import quote

import httpx

from sources.github.client import Client, ResponsePage
from sources.github.payloads import BranchHead, Comment, Issue, IssueEvent, Repository, Review
from sources.github.threads import ThreadKey

T = TypeVar("T")


class Endpoints:
    def __init__(self, client: Client, name: str, *, background: bool = False) -> None:
        """`background` reads stop when the rate limit is nearly used up, and leave the rest to live Tickets."""
        self.client = client
        self.name = name
        self._background = background

    def url(self, path: str, **params: str | int) -> httpx.URL:
        return self.client.transport.url(f"/repos/{self.name}{path}", **params)

    async def get(self, path: str, response_type: type[T]) -> T:
        return (await self.client.get(self.name, self.url(path), response_type, background=self._background)).content

    def each_page(self, url: httpx.URL, response_type: type[T]) -> AsyncIterator[ResponsePage[T]]:
        return self.client.pages(self.name, url, response_type, background=self._background)

    async def pages(self, path: str, response_type: type[T], **params: str) -> list[T]:
        return [page.content async for page in self.each_page(self.url(path, **params), response_type)]

    async def all(self, path: str, response_type: type[list[T]], **params: str) -> list[T]:
        return [item for page in await self.pages(path, response_type, **params) for item in page]

    async def write(self, method: str, path: str, json: object, response_type: type[T]) -> T:
        return await self.client.write(self.name, method, self.url(path), json, response_type)

    async def repository(self) -> Repository:
        return await self.get("", Repository)

    async def head(self, branch: str) -> str:
        return (await self.get(f"/branches/{quote(branch)}", BranchHead)).commit.sha

    async def issue(self, number: int) -> Issue:
        return await self.get(f"/issues/{number}", Issue)

    async def pull(self, number: int) -> Issue:
        return await self.get(f"/pulls/{number}", Issue)

    async def events(self, number: int) -> list[IssueEvent]:
        return await self.all(f"/issues/{number}/events", list[IssueEvent])

    async def comments(self, number: int, **params: str) -> list[Comment]:
        return await self.all(f"/issues/{number}/comments", list[Comment], **params)

    async def reviews(self, number: int) -> list[Review]:
        return await self.all(f"/pulls/{number}/reviews", list[Review])

    async def review_comments(self, number: int) -> list[Comment]:
        return await self.all(f"/pulls/{number}/comments", list[Comment])


async def current_name(api: Endpoints, thread: ThreadKey) -> ThreadKey:
    """Follow a transfer or a repository's rename: asked for by its old name, an issue gives its new one."""
    if thread.number is None:
        return thread
    issue = await api.issue(thread.number)
    return ThreadKey(thread.source, issue.repository_name or thread.repository, issue.number)


def timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
