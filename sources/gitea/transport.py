"""How requests to Gitea differ from those to any forge."""

from typing import TypeVar

import httpx

from sources.forge.client import Client
from sources.forge.payloads import Payload
from sources.forge.transport import Transport
from sources.gitea.payloads import read

T = TypeVar("T")


class _Version(Payload, frozen=True):
    version: str


class GiteaTransport(Transport):
    token_scheme = "token"
    writes_wait_for_reads = False
    version: str | None = None

    def _parse(self, data: bytes, response_type: type[T]) -> T:
        return read(data, response_type)


async def is_forgejo(client: Client) -> bool:
    """Its version is like `11.0.1+gitea-1.22.0`. The server is asked once."""
    transport = client.transport
    assert isinstance(transport, GiteaTransport)
    if transport.version is None:
        transport.version = (await transport.fetch("GET", "/version", await client.token(""), _Version)).version
    return "+gitea" in transport.version


def site_url(transport: Transport, path: str) -> httpx.URL:
    """An address on the website. Gitea's own links use its public name, which may not be the host of `api_url`."""
    return httpx.URL(str(transport.root).rstrip("/").removesuffix("/api/v1") + path)
