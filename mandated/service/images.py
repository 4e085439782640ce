"""Fetches the images of the messages that a turn's agent may read. The service keeps no copy."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Final

import anyio
from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.texts import REDACTED
from executors.port import Briefing, Image, Turn
from mandated.engine.state import State
from mandated.engine.work.visibility import may_read
from mandated.home.failures import log_failure
from projections.records import Ticket
from sources.port import MAX_IMAGE_BYTES, Attachment, Later, ReadMessage, Source, SourceError

MAX_IMAGES: Final = 10
MAX_TURN_BYTES: Final = 20 * 1024**2
_MAX_MESSAGES: Final = 30
_MAX_NAMED: Final = 50
_SECONDS: Final = 60
_UPLOAD_TIME: Final = timedelta(minutes=1)
"""A program can attach a file only after it has posted the message."""
_FORMATS: Final = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL
)


def read_messages(state: State, ticket: Ticket, briefing: Briefing) -> list[ReadMessage]:
    """The briefing's messages, those that matter most first: the new ones, the request, then the latest others."""
    request = state.triggers[ticket.mandate.trigger]
    inputs = [(state.triggers[each["trigger"]], each) for each in reversed(briefing.inputs) if each["trigger"]]
    new = [each | {"key": it.key, "at": it.sent_at} for it, each in inputs if may_read(state, ticket, it)]
    # Whoever labels an issue vouches for it as it is, and not for what its author attaches later.
    handed_over = [each for each in (briefing.request, *new) if "request" in each["facts"]]
    found: dict[str, ReadMessage] = {}
    for each in (*new, briefing.request, *briefing.history[:1], *reversed(briefing.history)):
        if each["sender_kind"] != "ci" and not each.get("notice") and each["text"] != REDACTED:
            is_trusted = each.get("listed") or (each["sender"] and each["sender"] == request.sender)
            until = datetime.fromisoformat(max(each["at"], request.sent_at))
            until += _UPLOAD_TIME if is_trusted and each not in handed_over else timedelta()
            found.setdefault(each["key"], ReadMessage(each["key"], each["thread"], each["text"], each["url"], until))
    return list(found.values())[:_MAX_MESSAGES]


async def with_images(turn: Turn, messages: Sequence[ReadMessage], sources: Mapping[str, Source]) -> Turn:
    """Never fails: the agent is told why an image is missing."""
    images: list[Image] = []
    deadline = anyio.current_time() + _SECONDS
    for message in messages:
        if len(images) < _MAX_NAMED and (source := sources.get(source_of(message.thread))):
            for attachment in (await _list(source, message, deadline))[: _MAX_NAMED - len(images)]:
                image = Image(message=message.key, name=attachment.name[:300])
                images.append(await _fetch(image, attachment, images, deadline))
    return replace(turn, images=tuple(images))


async def _list(source: Source, message: ReadMessage, deadline: float) -> Sequence[Attachment]:
    try:
        with anyio.fail_after(deadline - anyio.current_time()):
            return await source.images(message)
    except Exception as error:
        return [Attachment("any images of this message", _cause(error))]


async def _fetch(image: Image, attachment: Attachment, earlier: Sequence[Image], deadline: float) -> Image:
    if isinstance(attachment.fetch, str):
        return replace(image, problem=attachment.fetch)
    if same := next((each for each in earlier if each.data and each.name == image.name), None):
        return replace(image, problem=f"it is the same as the one in {same.message}")
    if sum(bool(each.data) for each in earlier) == MAX_IMAGES:
        return replace(image, problem=f"a turn gets at most {MAX_IMAGES} images")
    try:
        with anyio.fail_after(deadline - anyio.current_time()):
            data = await attachment.fetch()
    except Exception as error:
        return replace(image, problem=_cause(error))
    if len(data) > MAX_IMAGE_BYTES:
        return replace(image, problem=f"it is larger than {MAX_IMAGE_BYTES // 1024**2} MB")
    if len(data) + sum(len(each.data) for each in earlier) > MAX_TURN_BYTES:
        return replace(image, problem=f"a turn gets at most {MAX_TURN_BYTES // 1024**2} MB of images")
    if not (found := _FORMATS.match(data)):
        return replace(image, problem="it is not a PNG, JPEG, GIF or WebP image")
    return replace(image, media_type=f"image/{found.lastgroup}", data=data)


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"fetching the turn's images took more than {_SECONDS} seconds"
    if isinstance(error, Later):
        return "the Source's rate limit was reached"
    if isinstance(error, SourceError):
        return f"it could not be fetched: {error}"
    log_failure("fetching an image", error)
    return "it could not be fetched, because of an error on the host"
