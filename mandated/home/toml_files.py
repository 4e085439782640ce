"""Reading a TOML file into a typed value, with errors that name the file, the key and the cause."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Any, Final, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from eventlog.untrusted import BadInput

T = TypeVar("T")

MAX_FILE_BYTES: Final = 5 * 1024 * 1024


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{path}: larger than {MAX_FILE_BYTES // 1024**2} MB")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def parse_toml(text: str, kind: type[T], origin: str) -> T:
    try:
        data = tomllib.loads(text)
        _check(data, kind, ())
        return msgspec.convert(data, kind)
    except ValueError as error:
        raise BadInput(f"{origin}: {error}") from None
    except RecursionError:
        raise BadInput(f"{origin}: nested too deeply") from None


def nearest(word: str, choices: Any) -> str:
    """A "did you mean" hint for a word that is not among the choices."""
    valid = [str(choice) for choice in choices]
    found = get_close_matches(word.lower(), valid, n=1, cutoff=0)
    return f"did you mean `{found[0]}`? Valid here: {', '.join(valid)}" if found else "nothing is valid here"


def _check(data: Any, annotation: Any, path: tuple[str, ...]) -> None:
    """Find the innermost error, since msgspec's own messages leave out the keys of tables."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    structs = [option for option in options if isinstance(option, type) and issubclass(option, msgspec.Struct)]
    if isinstance(data, dict) and structs:
        _check_table(data, structs, path)
    elif isinstance(data, dict) and get_origin(annotation) is dict:
        for key, value in data.items():
            _check(value, get_args(annotation)[1], (*path, key))
    elif isinstance(data, str) and get_origin(annotation) is Literal and data not in get_args(annotation):
        raise _error_at(path, f"cannot be `{data}`; {nearest(data, get_args(annotation))}")
    try:
        msgspec.convert(data, annotation)
    except msgspec.ValidationError as error:
        cause = re.sub(r"Expected `str` matching regex '\\\\S'", "must not be blank", str(error))
        raise _error_at(
            path, cause.replace("`object`", "`table`").replace("Object missing required field", "lacks the key")
        ) from None


def _check_table(data: dict[str, Any], structs: list[type[msgspec.Struct]], path: tuple[str, ...]) -> None:
    struct, tag_field = structs[0], structs[0].__struct_config__.tag_field
    if tag_field:
        by_tag = {each.__struct_config__.tag: each for each in structs}
        tag = data.get(tag_field)
        if not isinstance(tag, str) or tag not in by_tag:
            unknown = [key for key in data if get_close_matches(key, [tag_field])] if tag is None else []
            hint = f"unknown key `{unknown[0]}`; did you mean `{tag_field}`? " if unknown else ""
            raise _error_at(path, f"{hint}`{tag_field}` must be one of: {', '.join(map(str, by_tag))}")
        struct = by_tag[tag]
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(struct)}
    for key, value in data.items():
        if key in fields:
            _check(value, fields[key], (*path, key))
        elif key != tag_field:
            raise _error_at(path, f"unknown key `{key}`; {nearest(key, fields)}")


def _error_at(path: tuple[str, ...], cause: str) -> BadInput:
    return BadInput(f"{'.'.join(path)}: {cause}" if path else cause)
