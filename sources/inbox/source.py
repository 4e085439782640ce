"""An inbox: lines from a file or a webhook."""

import hmac
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Final

import anyio.to_thread

from eventlog.arrivals import Arrival, source_of
from eventlog.findings import Finding
from eventlog.untrusted import BadInput
from eventlog.user_files.options import FileOptions
from sources.inbox.channel import ReplyFile
from sources.inbox.lines import read_line
from sources.port import Delivery, Source, Unauthorized

_SHORT_BODY_BYTES: Final = 64 * 1024


class Inbox(Source):
    def __init__(self, name: str, replies: Path, token: str | None, token_env: str | None) -> None:
        super().__init__(name)
        self.channel = ReplyFile(replies)
        self._token = token
        self._token_env = token_env

    def read(self, record: bytes) -> Sequence[Arrival]:
        return (read_line(self.name, record),)

    def read_table(self, file: BinaryIO, options: FileOptions) -> Iterator[Sequence[Arrival] | BadInput]:
        from sources.inbox.rows import read_rows

        return read_rows(self.name, file, options)

    def read_saved(self, options: FileOptions, record: bytes) -> Sequence[Arrival]:
        try:
            return self.read(record)
        except BadInput:
            from sources.inbox.exports import read_github

            if (arrivals := read_github(self.name, record)) is None:
                raise
            return arrivals

    async def hook(self, headers: Mapping[str, str], body: bytes) -> Delivery:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not self._token:
            raise Unauthorized("this Source has no token, so it takes no webhooks")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self._token.encode()):
            raise Unauthorized("the bearer token is missing or wrong")
        # A long body takes seconds to parse, so it gets a thread. For a short one, the thread would cost more.
        short = len(body) <= _SHORT_BODY_BYTES
        return self._delivery(body) if short else await anyio.to_thread.run_sync(self._delivery, body)

    def _delivery(self, body: bytes) -> Delivery:
        records = list(self.read_file(BytesIO(body)))
        arrivals = [arrival for record in records if not isinstance(record, BadInput) for arrival in record]
        return Delivery(arrivals, rejected=[str(record) for record in records if isinstance(record, BadInput)])

    def place(self, thread: str) -> str | None:
        return self.name if source_of(thread) == self.name and thread.partition(":")[2] else None

    def listens(self, thread: str) -> bool:
        return self.place(thread) is not None

    async def check(self) -> list[Finding]:
        if self._token_env and not self._token:
            return [Finding("problem", self.name, f"{self._token_env} is not set, so its webhook refuses everything")]
        return [Finding("ok", self.name, "takes files and webhooks" if self._token else "takes files")]

    def secrets(self) -> Sequence[str]:
        return (self._token,) if self._token else ()
