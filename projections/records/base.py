"""What all records share."""

import msgspec


# Stored as arrays without trailing defaults. In records that have many rows, put the fields that are usually set first.
class Record(msgspec.Struct, kw_only=True, array_like=True, omit_defaults=True, gc=False):
    pass


def number_of(id: str) -> int:
    """`D-7` and `T-7` are both 7."""
    return int(id[2:])
