"""Finds what belongs to one Ticket in the files that the set-up command made."""

import re
import string
from collections.abc import Sequence
from typing import Final

from executors.port import ExecutorError
from executors.setup.store import NotReusable

_LOWER_CASE: Final = bytes(range(256)).lower()
_SEPARATORS: Final = bytes(range(256)).translate(None, (string.ascii_letters + string.digits).encode())


class TraceSearch:
    """Reads a stream block by block. A trace may lie across two blocks."""

    def __init__(self, ticket: str, branch: str, own_values: Sequence[str]) -> None:
        # Tools often drop the prefix. The last three words, as in T-1-5f1c2a, are enough to tell the branch.
        branch_end = "".join(re.split(r"\W", branch)[-3:])
        self._texts = [_simplified(text.encode()) for text in (branch_end, *own_values)]
        # Only at the end of a line, a string or a file's name, since T-1 is also arithmetic.
        self._id = re.compile(rb"%b(?<![A-Za-z0-9]%b)[\n\0/'\"]" % ((re.escape(ticket.encode()),) * 2))
        self._overlap = 2 * max(map(len, (ticket, branch, *own_values)))
        self._tail = b""

    def check(self, block: bytes) -> None:
        """Raises NotReusable, or ExecutorError if it may be chance, so that the next Ticket should try again."""
        text = self._tail + block
        self._tail, simplified = text[-self._overlap :], _simplified(text)
        if any(each in simplified for each in self._texts):
            raise NotReusable("its files hold the name of the Ticket's branch, or the turn's access to the model")
        if self._id.search(text):
            raise ExecutorError("its files hold the Ticket's id")


def _simplified(text: bytes) -> bytes:
    """Image tags, database names and version numbers spell a branch in other case, and with other punctuation."""
    return text.translate(_LOWER_CASE, _SEPARATORS)
