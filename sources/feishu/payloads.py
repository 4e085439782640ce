"""Feishu's JSON. Events and history have different formats for a message, and both are read into `Message`."""

from typing import Annotated, Final, Literal

import msgspec

from eventlog.untrusted import BadInput, parse
from sources.feishu.config import ID_TAIL

ChatId = Annotated[str, msgspec.Meta(pattern=rf"\Aoc_{ID_TAIL}\Z")]
MessageId = Annotated[str, msgspec.Meta(pattern=rf"\Aom_{ID_TAIL}\Z")]
RootId = Annotated[str, msgspec.Meta(pattern=rf"\A(om_{ID_TAIL})?\Z")]
Id = Annotated[str, msgspec.Meta(pattern=rf"\A({ID_TAIL})?\Z")]
Milliseconds = Annotated[int, msgspec.Meta(ge=0, lt=10**14)]

_BOTS: Final = ("app", "bot")


class _UserIds(msgspec.Struct):
    open_id: Id | None = None
    app_id: Id | None = None


class Mention(msgspec.Struct, frozen=True):
    key: str
    id: _UserIds | str | None = None
    name: str | None = None

    @property
    def account(self) -> _UserIds:
        """History gives only the open_id. For a bot, Feishu may put its app id there."""
        return self.id if isinstance(self.id, _UserIds) else _UserIds(self.id)


class Message(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    chat: str
    root: str | None
    topic: str | None
    created: int
    """Milliseconds, like every time in this package."""
    kind: str
    content: str
    sender: str | None
    """An open_id or, for a bot in history, its app id."""
    by_bot: bool
    mentions: tuple[Mention, ...]
    direct: bool = False
    """Only an event says this. History does not."""
    recalled: bool = False
    edited: bool = False
    updated: int | None = None
    """It can also change without an edit."""


class Recall(msgspec.Struct, frozen=True):
    message_id: MessageId
    chat_id: ChatId
    recall_time: Milliseconds | None = None


class _CommonFields(msgspec.Struct, kw_only=True):
    message_id: MessageId
    chat_id: ChatId
    create_time: Milliseconds
    root_id: RootId | None = None
    thread_id: Id | None = None
    mentions: list[Mention] | None = None

    def message(self, kind: str, content: str, sender: str | None, sender_type: str | None) -> Message:
        return Message(
            id=self.message_id,
            chat=self.chat_id,
            root=self.root_id or None,
            topic=self.thread_id or None,
            created=self.create_time,
            kind=kind,
            content=content,
            # The id of an anonymous sender, or of an unknown type of sender, does not identify an account.
            sender=(sender or None) if sender_type in ("user", *_BOTS) else None,
            by_bot=sender_type in _BOTS,
            mentions=tuple(self.mentions or ()),
        )


class _EventMessage(_CommonFields, kw_only=True):
    chat_type: str
    message_type: str
    content: str = ""


class _EventSender(msgspec.Struct):
    sender_id: _UserIds | None = None
    sender_type: str | None = None


class _Received(msgspec.Struct):
    message: _EventMessage
    sender: _EventSender | None = None


class _Body(msgspec.Struct):
    content: str = ""


class _ItemSender(msgspec.Struct):
    id: Id | None = None
    sender_type: str | None = None


class _Item(_CommonFields, kw_only=True):
    msg_type: str
    body: _Body | None = None
    sender: _ItemSender | None = None
    deleted: bool = False
    updated: bool = False
    update_time: Milliseconds | None = None


class _Header(msgspec.Struct):
    event_type: str
    app_id: str | None = None
    token: str | None = None


class Envelope(msgspec.Struct):
    """An event of either schema, or the check of a callback URL."""

    header: _Header | None = None
    event: msgspec.Raw = msgspec.Raw()
    type: Literal["url_verification", "event_callback"] | None = None
    token: str | None = None
    challenge: str | None = None


# Times come as strings of digits, which only lax decoding takes for numbers.
_RECEIVED: Final = msgspec.json.Decoder(_Received, strict=False)
_RECALL: Final = msgspec.json.Decoder(Recall, strict=False)
_ITEM: Final = msgspec.json.Decoder(_Item, strict=False)


def read_event(envelope: Envelope, app_id: str) -> Message | Recall | None:
    """None for a kind of event that this Source ignores."""
    if envelope.header is None:
        return None
    if envelope.header.app_id not in (None, app_id):
        raise BadInput(f"the event was sent to another app than {app_id}, and open_ids differ between apps")
    if envelope.header.event_type == "im.message.recalled_v1":
        return parse(bytes(envelope.event) or b"{}", _RECALL)
    if envelope.header.event_type != "im.message.receive_v1":
        return None
    received = parse(bytes(envelope.event) or b"{}", _RECEIVED)
    sent, sender = received.message, received.sender or _EventSender()
    account = sender.sender_id or _UserIds()
    message = sent.message(sent.message_type, sent.content, account.open_id, sender.sender_type)
    return msgspec.structs.replace(message, direct=sent.chat_type == "p2p")


def read_item(data: bytes) -> Message:
    """One entry of a chat's history."""
    item = parse(data, _ITEM)
    sender = item.sender or _ItemSender()
    message = item.message(item.msg_type, item.body.content if item.body else "", sender.id, sender.sender_type)
    return msgspec.structs.replace(message, recalled=item.deleted, edited=item.updated, updated=item.update_time)
