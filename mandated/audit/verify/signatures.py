"""Statements about the log that the installation signs: checkpoints, and the first line of a Ticket's export."""

from abc import abstractmethod
from typing import Annotated, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from eventlog.instants import Instant
from eventlog.untrusted import BadInput

Hex32 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
ShortAscii = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,40}\Z")]
Time = Annotated[Instant, msgspec.Meta(pattern=r"^[0-9T:.Z-]{27}\Z")]


class Signed(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    position: Annotated[int, msgspec.Meta(ge=0)]
    hash: Hex32
    """With `position`, the head of the log when this was signed."""
    at: Time
    public_key: Hex32 = ""
    signature: str = ""

    @property
    @abstractmethod
    def statement(self) -> str:
        """What is signed. Its first line says what it is, so that one kind cannot pass for the other."""


class Checkpoint(Signed, frozen=True, kw_only=True):
    @property
    def statement(self) -> str:
        return f"mandated checkpoint\n{self.position}\n{self.hash}\n{self.at}\n"


class TicketExportHeader(Signed, frozen=True, kw_only=True):
    ticket: ShortAscii
    contents: Hex32
    """The digest of the exported events' hashes, in order."""

    @property
    def statement(self) -> str:
        return f"mandated ticket\n{self.position}\n{self.hash}\n{self.at}\n{self.ticket}\n{self.contents}\n"


S = TypeVar("S", bound=Signed)


def public_key_of(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def sign(unsigned: S, key: Ed25519PrivateKey) -> S:
    signature = key.sign(unsigned.statement.encode()).hex()
    return msgspec.structs.replace(unsigned, public_key=public_key_of(key), signature=signature)


def signature_problem(signed: Signed, trusted: str | None) -> str | None:
    """Anyone can make a key, so a good signature counts only if its key is the one expected."""
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed.public_key))
        key.verify(bytes.fromhex(signed.signature), signed.statement.encode())
    except (InvalidSignature, ValueError):
        return "does not match its signature: it was altered"
    if trusted and signed.public_key != trusted:
        return f"was signed with the key {signed.public_key}, and not with the trusted key {trusted}"
    return None


def unknown_signer(signed: Signed) -> str:
    return (
        f"the signature is valid, but anyone could have made the key {signed.public_key};"
        " name the installation's key with --key, or give one of its checkpoints with --checkpoint"
    )


def read_checkpoints(text: str, trusted: str | None) -> list[Checkpoint]:
    """One checkpoint, or a file that many were appended to. Without a trusted key, the first one's key is used."""
    try:
        found = msgspec.json.Decoder(Checkpoint).decode_lines(text)
    except msgspec.DecodeError as error:
        raise BadInput(f"not what `mandated checkpoint` prints: {error}") from None
    if not found:
        raise BadInput("it holds no checkpoint")
    for checkpoint in found:
        if problem := signature_problem(checkpoint, trusted or found[0].public_key):
            raise BadInput(f"the checkpoint at position {checkpoint.position} {problem}")
    return found
