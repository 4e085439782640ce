"""How requests to Gitea differ from those to any forge."""

from typing import TypeVar

import httpx

from sources.forge.transport import Transport
from sources.gitea.payloads import read

T = TypeVar("T")


class GiteaTransport(Transport):
    token_scheme = "token"
    writes_wait_for_reads = False

    def _parse(self, data: bytes, response_type: type[T]) -> T:
        return read(data, response_type)


def site_url(transport: Transport, path: str) -> httpx.URL:
    """An address on the website. Gitea's own links use its public name, which may not be the host of `api_url`."""
    return httpx.URL(str(transport.root).rstrip("/").removesuffix("/api/v1") + path)
