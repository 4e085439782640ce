"""Answers are Structs whose fields are the JSON that users and Executors rely on."""

from typing import Any, TypeVar

import msgspec

S = TypeVar("S", bound=msgspec.Struct)

Json = dict[str, Any]


def as_dict(answer: msgspec.Struct) -> Json:
    fields: Json = msgspec.to_builtins(answer)
    return fields


def extend(answer: msgspec.Struct, subclass: type[S], **more: Any) -> S:
    """The same answer as an instance of a subclass, which adds the fields in `more`."""
    return subclass(*msgspec.structs.astuple(answer), **more)


def view_of(record: object, kind: type[S], /, **given: Any) -> S:
    """Each field that is not given comes from the record's attribute of the same name."""
    return kind(*[given[name] if name in given else getattr(record, name) for name in kind.__struct_fields__])
