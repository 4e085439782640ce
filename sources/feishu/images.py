"""The images of a Feishu message."""

import re
from functools import partial

from sources.feishu.api import Api
from sources.feishu.content import image_keys
from sources.feishu.history import History
from sources.feishu.translation import ChatThread, milliseconds
from sources.port import Attachment, ReadMessage, SourceError


async def attachments(api: Api, where: ChatThread, message: ReadMessage) -> list[Attachment]:
    id = message.key.partition(":")[2]
    if "[image]" not in message.text or not re.fullmatch(r"om_[\w-]+", id, re.ASCII):
        return []
    current = await History(api).message(id)
    if current is None or current.recalled or current.chat != where.chat:
        raise SourceError("Feishu no longer has the message")
    if current.edited and (current.updated is None or current.updated > milliseconds(message.until)):
        raise SourceError("the message was edited after it was sent")
    return [
        Attachment(key, partial(api.download, f"/im/v1/messages/{id}/resources/{key}", {"type": "image"}))
        for key in image_keys(current)
    ]
