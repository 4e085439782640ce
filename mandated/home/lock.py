"""Only one process writes to the log. Any other takes the write lock, or connects to the service that holds it."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import sqlalchemy as sa

from eventlog.database import backend, connected
from mandated.home.folder import Home, NotReady

_LOCK_SECONDS: Final = 30
_MAX_ADDRESS_BYTES: Final = 100


class AlreadyRunning(NotReady):
    def __init__(self) -> None:
        super().__init__("mandated is already running on this log; stop that service or run first")


@contextmanager
def try_lock(home: Home) -> Iterator[sa.Connection | None]:
    """A connection that may write to the log, or None if another process holds the lock."""
    with connected(home.engine(writer=True)) as connection:
        yield connection if backend(connection).try_lock(connection) else None


@contextmanager
def lock_or_socket(home: Home) -> Iterator[sa.Connection | socket.socket]:
    """Waits while the lock is held by a short command, a service that is starting, or a service in another home.

    The socket is tried first, so a running service is reached even if its configuration or its log cannot be read.
    """
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        if service := connect_to_service(home):
            with service:
                yield service
            return
        with try_lock(home) as connection:
            if connection:
                yield connection
                return
        time.sleep(0.1)
    raise NotReady(
        f"another process has held the log's lock for {_LOCK_SECONDS} s, and does not answer in this home; "
        "run the command where the active service runs, or try again later"
    )


@contextmanager
def locked(home: Home) -> Iterator[sa.Connection]:
    """Hold the lock, for a command that cannot go through a running service."""
    with lock_or_socket(home) as held:
        if isinstance(held, socket.socket):
            raise AlreadyRunning
        yield held


@contextmanager
def socket_address(home: Home) -> Iterator[str]:
    if len(os.fsencode(home.socket)) <= _MAX_ADDRESS_BYTES:
        yield str(home.socket)
        return
    # The home's path is too long for a socket's address, so go through a descriptor of the folder.
    folder = os.open(home.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{home.socket.name}"
    finally:
        os.close(folder)


def connect_to_service(home: Home) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(home) as address:
            connection.connect(address)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def is_serving(home: Home) -> bool:
    connection = connect_to_service(home)
    if connection:
        connection.close()
    return connection is not None
