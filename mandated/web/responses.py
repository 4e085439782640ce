"""Values as HTTP responses."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Final

import msgspec
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from mandated.queries.long_answers import json_pieces

_CHUNK_BYTES: Final = 256 * 1024


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def long_json_response(answer: object, folder: Path) -> Response:
    """For an answer that is, or has, an iterator or a LongList."""
    return _through_file(lambda file: file.writelines(json_pieces(answer)), {}, "application/json", folder)


def error_response(status: int, message: str) -> Response:
    return json_response({"error": message}, status)


def download(lines: Iterable[bytes], name: str, media_type: str, folder: Path) -> Response:
    return download_written(lambda file: file.writelines(lines), name, media_type, folder)


def download_written(write: Callable[[IO[bytes]], object], name: str, media_type: str, folder: Path) -> Response:
    return _through_file(write, {"content-disposition": f'attachment; filename="{name}"'}, media_type, folder)


def _through_file(
    write: Callable[[IO[bytes]], object], headers: dict[str, str], media_type: str, folder: Path
) -> Response:
    """Uses a temporary file, so that a failure gives no truncated download and a slow client holds no snapshot."""
    with ExitStack() as stack:
        file = stack.enter_context(TemporaryFile(dir=folder))
        write(file)
        headers = headers | {"content-length": str(file.tell())}
        file.seek(0)
        stack.pop_all()
    return _TemporaryFileResponse(file, headers, media_type)


class _TemporaryFileResponse(StreamingResponse):
    """It frees the file's disk space at once, also if the client hangs up."""

    def __init__(self, file: IO[bytes], headers: Mapping[str, str], media_type: str) -> None:
        super().__init__(iter(partial(file.read, _CHUNK_BYTES), b""), headers=headers, media_type=media_type)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)
