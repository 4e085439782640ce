"""The installation's Ed25519 key (`signing.key` in the home), and the checkpoints and exports that it signs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mandated.audit.verify.exports import export_log, export_ticket
from mandated.audit.verify.signatures import Checkpoint, public_key_of, sign
from mandated.engine.commands import ticket_named
from mandated.home.clock import wall_clock
from mandated.home.folder import Home, NotReady
from mandated.queries.progress import Progress, unseen


def signing_key(home: Home) -> Ed25519PrivateKey:
    """Creates the key on first use."""
    path = home.key_file
    if not path.exists():
        _create(path)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise NotReady(f"{path} is not an unencrypted Ed25519 key in PEM; restore the original file")
    return key


def public_key(home: Home) -> str | None:
    """None if the home has signed nothing yet, or there is no home."""
    return public_key_of(signing_key(home)) if home.key_file.exists() else None


def checkpoint(home: Home) -> Checkpoint:
    """The log's head, signed."""
    with home.log() as log:
        head = log.head()
    return sign(Checkpoint(position=head.position, hash=head.hash, at=wall_clock()), signing_key(home))


@contextmanager
def open_export(
    home: Home, ticket: str | None, *, with_texts: bool, progress: Progress = unseen
) -> Iterator[tuple[str, Iterator[object]]]:
    """The export's name and its lines. A Ticket's export is signed, and always has its texts."""
    if ticket is None:
        with home.log() as log:
            yield "log", export_log(log, with_texts=with_texts, progress=progress)
    else:
        with home.snapshot() as state:
            id = ticket_named(state, ticket).id
            yield id, export_ticket(state.log, id, signing_key(home), wall_clock())


def _create(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # A temporary file has mode 0600. A link makes the key appear atomically, and fails if another process won.
    with NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
        file.write(pem)
        file.flush()
        os.fsync(file.fileno())
        os.link(file.name, path)
