"""Events to bytes and back."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Final, get_args

import msgspec

from eventlog.events import Event, Value
from eventlog.texts import Text
from eventlog.upcasts import UPCASTS


class UnreadableEvent(Exception):
    def __init__(self, position: int, type: str, version: int, cause: object) -> None:
        super().__init__(f"event {position} ({type}, version {version}) cannot be read: {cause}")


def _concrete(base: type[Event]) -> Iterator[type[Event]]:
    for kind in base.__subclasses__():
        if "type" in vars(kind):
            yield kind
        yield from _concrete(kind)


EVENT_TYPES: Final = {kind.type: kind for kind in _concrete(Event)}


class _Readers(dict[tuple[str, int], Callable[[bytes], Event]]):
    """By type and version. Each is made on first use, since a short command reads few types."""

    def __missing__(self, key: tuple[str, int]) -> Callable[[bytes], Event]:
        if (kind := EVENT_TYPES[key[0]]).version != key[1]:
            raise KeyError(key)
        return self.setdefault(key, msgspec.json.Decoder(kind).decode)


READERS: Final = _Readers(UPCASTS)

encode: Final = msgspec.json.Encoder().encode


def decode(position: int, type: str, version: int, data: bytes) -> Event:
    try:
        return READERS[type, version](data)
    except KeyError:
        raise UnreadableEvent(position, type, version, "it is unknown to this release; install a newer one") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnreadableEvent(position, type, version, error) from None


def texts_in(value: Value) -> list[Text]:
    """Every text that an event refers to, at any depth."""
    found = []
    for name in _text_fields(type(value)):
        if (held := getattr(value, name)) is None:
            continue
        for item in held if type(held) is tuple else (held,):
            if type(item) is Text:
                found.append(item)
            elif isinstance(item, Value):
                found += texts_in(item)
    return found


@cache
def _text_fields(kind: type[Value]) -> tuple[str, ...]:
    return tuple(field.name for field in msgspec.structs.fields(kind) if _may_hold_text(field.type))


def _may_hold_text(annotation: Any) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, Value):
        return bool(_text_fields(annotation))
    return annotation is Text or any(map(_may_hold_text, get_args(annotation)))
