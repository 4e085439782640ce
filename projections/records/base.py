"""What all records share."""

import msgspec


class Record(msgspec.Struct, array_like=True, gc=False):
    """A row of a projection, or a part of one."""


def number_of(id: str) -> int:
    """`D-7` and `T-7` are both 7."""
    return int(id[2:])
