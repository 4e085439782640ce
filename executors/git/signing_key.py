"""The SSH key that signs commits. It is read only on the machine that publishes."""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Final

from eventlog.findings import Finding
from executors.settings import CommitSettings

_SETTING: Final = "signing_key_file under [executor.commits]"
_MAKE_ONE: Final = "make one with `ssh-keygen -t ed25519 -N '' -f FILE`"
_MAX_BYTES: Final = 64 * 1024
_LINE_CHARACTERS: Final = 70


class BadSigningKey(Exception):
    """The message says what is wrong and how to fix it. It names no path, so it may be posted."""


class SigningKey:
    """Only Ed25519 and RSA: unlike ECDSA, they give the same signature each time."""

    def __init__(self, file: Path) -> None:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

        try:
            data = _read(file)
        except OSError as error:
            raise BadSigningKey(f"{_SETTING} cannot be read: {error.strerror}") from None
        try:
            key = serialization.load_ssh_private_key(data, password=None)
        except (TypeError, ValueError, UnsupportedAlgorithm) as error:
            fault = "has a passphrase" if "password" in str(error) else "is not an OpenSSH private key"
            raise BadSigningKey(f"{_SETTING} {fault}; {_MAKE_ONE}") from None
        if not isinstance(key, ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey):
            raise BadSigningKey(f"{_SETTING} must be an Ed25519 or RSA key; {_MAKE_ONE}")
        self._key = key
        line = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        self._public = base64.b64decode(line.split()[1])

    @property
    def fingerprint(self) -> str:
        return "SHA256:" + base64.b64encode(hashlib.sha256(self._public).digest()).decode().rstrip("=")

    def sign(self, message: bytes) -> bytes:
        """What `ssh-keygen -Y sign -n git` prints. OpenSSH's PROTOCOL.sshsig describes the format."""
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

        purpose = _strings(b"git", b"", b"sha512")
        signed = b"SSHSIG" + purpose + _strings(hashlib.sha512(message).digest())
        if isinstance(self._key, rsa.RSAPrivateKey):
            signature = _strings(b"rsa-sha2-512", self._key.sign(signed, padding.PKCS1v15(), hashes.SHA512()))
        else:
            signature = _strings(b"ssh-ed25519", self._key.sign(signed))
        text = base64.b64encode(b"SSHSIG" + (1).to_bytes(4) + _strings(self._public) + purpose + _strings(signature))
        lines = [text[start : start + _LINE_CHARACTERS] for start in range(0, len(text), _LINE_CHARACTERS)]
        return b"\n".join([b"-----BEGIN SSH SIGNATURE-----", *lines, b"-----END SSH SIGNATURE-----"])


def secret_lines(file: Path | None) -> list[str]:
    """The private half of the file. The lines before it are public, and the first is the same in many keys."""
    with suppress(OSError):
        lines = _read(file).decode(errors="replace").splitlines()[1:-1] if file else []
        return [line for line in lines[len(lines) // 2 :] if len(line) >= _LINE_CHARACTERS // 2]
    return []


def check_signing_key(settings: CommitSettings, home: Path) -> list[Finding]:
    if (file := settings.signing_key_in(home)) is None:
        return []
    try:
        key = SigningKey(file)
    except BadSigningKey as error:
        return [Finding("problem", "commit signing", f"{file}: {error}")]
    if file.stat().st_mode & 0o077:
        return [Finding("warning", "commit signing", f"other users can read or change {file}; run `chmod 600` on it")]
    if settings.author_email == CommitSettings().author_email:
        advice = "set author_email under [executor.commits] to an address of the account that has the key"
        return [Finding("warning", "commit signing", f"no forge will accept the signatures; {advice}")]
    return [Finding("ok", "commit signing", f"commits by {settings.author_email} are signed with {key.fingerprint}")]


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_MAX_BYTES)


def _strings(*parts: bytes) -> bytes:
    return b"".join(len(part).to_bytes(4) + part for part in parts)
