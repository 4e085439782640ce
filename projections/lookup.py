"""Reading records by key, for code that must not depend on how they are stored."""

from typing import Protocol, TypeVar

K_contra = TypeVar("K_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)


class Lookup(Protocol[K_contra, R_co]):
    def get(self, key: K_contra, /) -> R_co | None: ...

    def __getitem__(self, key: K_contra, /) -> R_co: ...
