"""The images of a message on Gitea: those in its text, and those that are attached below it."""

import re
from functools import partial
from typing import Final

from sources.forge.client import Endpoints
from sources.forge.images import NOT_ATTACHED, UUID, download
from sources.forge.payloads import Payload, Time
from sources.forge.refusals import ignore_refusal
from sources.gitea.transport import site_url
from sources.port import Attachment, ReadMessage

_ATTACHMENT: Final = re.compile(rf"/attachments/({UUID})")
_IMAGE_NAME: Final = re.compile(r"\.(?:png|jpe?g|gif|webp|svg|avif|bmp|heic|tiff?)$", re.IGNORECASE)
_OPENING_POST: Final = re.compile(r"[^:]+:(?:opened|assigned|labeled)-")
_COMMENT: Final = re.compile(r"#issuecomment-([0-9]{1,18})$")


class _Asset(Payload, frozen=True):
    uuid: str
    name: str
    created_at: Time


class _WithBody(Payload, frozen=True):
    body: str = ""
    assets: tuple[_Asset, ...] = ()


async def attachments(api: Endpoints, number: int, message: ReadMessage, addresses: list[str]) -> list[Attachment]:
    sites = (str(site_url(api.client.transport, "/")), (message.url or "").lower().partition(api.name.lower())[0])
    found: dict[str, Attachment] = {}
    for address in addresses:
        is_here = not re.match(r"[a-z][a-z0-9+.-]*:|//", address, re.I) or address.startswith(
            tuple(filter(None, sites))
        )
        if is_here and (attached := _ATTACHMENT.search(f"/{address}")):
            found[attached[1]] = Attachment(address, partial(_download, api, attached[1]))
        else:
            found[address] = Attachment(address, NOT_ATTACHED)
    text = await _current(api, number, message)
    for asset in text.assets:
        is_hidden = asset.uuid in text.body and asset.uuid not in message.text
        if _IMAGE_NAME.search(asset.name) and re.fullmatch(UUID, asset.uuid) and not is_hidden:
            # The file's name is left out, because it can be changed afterwards.
            name, is_late = f"/attachments/{asset.uuid}", asset.created_at > message.until
            late = "it was attached after the message was sent"
            found.setdefault(asset.uuid, Attachment(name, late if is_late else partial(_download, api, asset.uuid)))
    return list(found.values())


async def _current(api: Endpoints, number: int, message: ReadMessage) -> _WithBody:
    with ignore_refusal(404):
        if _OPENING_POST.match(message.key):
            return await api.get(f"/issues/{number}", _WithBody)
        if comment := _COMMENT.search(message.url or ""):
            path = f"/issues/comments/{comment[1]}"
            # A comment that is read alone never lists its attachments.
            if assets := await api.get(f"{path}/assets", list[_Asset]):
                return _WithBody(await _comment_body(api, number, path, message), tuple(assets))
    return _WithBody()


async def _comment_body(api: Endpoints, number: int, path: str, message: ReadMessage) -> str:
    transport = api.client.transport
    answer = await api.authorized(partial(transport.repeatable, "GET", api.url(path)))
    if answer.status_code != 204:
        return transport.content(answer, _WithBody).body
    # Gitea gives no text there for a review or an inline comment.
    reviews, inline = await api.reviews(number)
    return "".join(each.body or "" for each in (*reviews, *inline) if each.html_url == message.url)


async def _download(api: Endpoints, uuid: str) -> bytes:
    """Below the repository's path, Gitea serves no other repository's attachments."""
    url = site_url(api.client.transport, f"/{(await api.repository()).full_name}/attachments/{uuid}")
    return await download(url, f"token {await api.client.token(api.name)}")
