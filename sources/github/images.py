"""The images that were uploaded to a message on GitHub."""

import html
import re
from functools import partial
from typing import Final

import httpx

from sources.forge.client import Endpoints
from sources.forge.images import NOT_ATTACHED, UUID, download
from sources.forge.payloads import Payload
from sources.port import Attachment, ReadMessage, SourceError

_UPLOAD: Final = rf"/(?:user-attachments/assets|[\w-]+/[\w-][\w.-]*/assets/[0-9]+|storage/user/[0-9]+/files)/({UUID})"
_OLD_UPLOAD: Final = re.compile(r"https://user-images\.githubusercontent\.com/[0-9]+/[\w-]+\.\w+", re.ASCII)
_SIGNED: Final = re.compile(r'src="(https://private-user-images\.githubusercontent\.com/[^"]+)"')
_ANCHOR: Final = re.compile(r"#(issuecomment-|discussion_r|pullrequestreview-)([0-9]{1,18})$")
_PATHS: Final = {
    "issuecomment-": "/issues/comments/{id}",
    "discussion_r": "/pulls/comments/{id}",
    "pullrequestreview-": "/pulls/{number}/reviews/{id}",
}


class _Rendered(Payload, frozen=True):
    body_html: str | None = None


def attachments(api: Endpoints, number: int, message: ReadMessage, addresses: list[str]) -> list[Attachment]:
    root = api.client.transport.root
    host = root.netloc.decode()
    # A server of one's own has the API below `/api/v3`, and GitHub's have it on a host of its own.
    site = f"{root.scheme}://{host if root.path.strip('/') else host.removeprefix('api.')}"
    found = []
    for address in addresses:
        if upload := re.fullmatch(re.escape(site) + _UPLOAD, address, re.ASCII):
            found.append(Attachment(address, partial(_download, api, number, message, httpx.URL(address), upload[1])))
        elif host == "api.github.com" and _OLD_UPLOAD.fullmatch(address):
            found.append(Attachment(address, partial(download, httpx.URL(address))))
        else:
            found.append(Attachment(address, NOT_ATTACHED))
    return found


async def _download(api: Endpoints, number: int, message: ReadMessage, url: httpx.URL, uuid: str) -> bytes:
    transport = api.client.transport
    # With the token, a public message could bring in a private repository's image.
    if (await api.repository()).is_public:
        return await download(url)
    if url.netloc == transport.root.netloc:
        return await download(url, f"Bearer {await api.client.token(api.name)}")
    # The token may not go to the website. The API's rendering of the message has an address that needs none.
    anchor = _ANCHOR.search(message.url or "")
    path = _PATHS[anchor[1]].format(id=anchor[2], number=number) if anchor else f"/issues/{number}"
    headers = {"Accept": "application/vnd.github.full+json"}
    answer = await api.authorized(partial(transport.repeatable, "GET", api.url(path), headers=headers))
    for signed in _SIGNED.findall(transport.content(answer, _Rendered).body_html or ""):
        if uuid in signed.partition("?")[0]:
            return await download(httpx.URL(html.unescape(signed)))
    raise SourceError("GitHub gave no address to download it from")
