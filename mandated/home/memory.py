"""Giving freed memory back to the system."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

_LONG_SECONDS: Final = 0.1


@contextmanager
def giving_memory_back() -> Iterator[None]:
    """glibc keeps what a thread has freed for that thread, so the peaks of several threads would add up."""
    start = time.thread_time()
    try:
        yield
    finally:
        if time.thread_time() - start > _LONG_SECONDS and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
