"""Feishu's side of frames and sealed callbacks, written apart from the Source's so that each checks the other."""

import json
import os
from base64 import b64encode
from dataclasses import dataclass, field
from hashlib import sha256

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

CONTROL, DATA = 0, 1


@dataclass
class WireFrame:
    method: int
    headers: dict[str, str]
    payload: bytes = b""
    seq_id: int = 0
    service: int = 0
    others: dict[int, bytes] = field(default_factory=dict)

    def encode(self):
        headers = [(5, _fields([(1, key.encode()), (2, value.encode())])) for key, value in self.headers.items()]
        numbers = [(1, self.seq_id), (2, 0), (3, self.service), (4, self.method)]
        return _fields([*numbers, *headers, (8, self.payload), *self.others.items()])

    @classmethod
    def decode(cls, data):
        fields = list(_read(data))
        single = dict(fields)
        assert {1, 2, 3, 4} <= single.keys(), "a required field is missing"
        pairs = [dict(_read(value)) for number, value in fields if number == 5]
        headers = {pair[1].decode(): pair[2].decode() for pair in pairs}
        others = {number: value for number, value in fields if number in (6, 7, 9)}
        return cls(single[4], headers, single.get(8, b""), single[1], single[3], others)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _fields(fields):
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _read(data):
    stream = iter(data)

    def varint(byte):
        return byte if byte < 128 else byte & 127 | varint(next(stream)) << 7

    for first in stream:
        tag, value = varint(first), varint(next(stream))
        yield tag >> 3, bytes(next(stream) for _ in range(value)) if tag & 7 == 2 else value


def seal(envelope, encrypt_key=None):
    """The headers and body of a callback. A URL check is encrypted but not signed."""
    body = json.dumps(envelope, ensure_ascii=False).encode()
    if encrypt_key is None:
        return {}, body
    iv, padding = os.urandom(16), 16 - len(body) % 16
    cipher = Cipher(algorithms.AES(sha256(encrypt_key.encode()).digest()), modes.CBC(iv)).encryptor()
    sealed = iv + cipher.update(body + bytes([padding]) * padding) + cipher.finalize()
    body = json.dumps({"encrypt": b64encode(sealed).decode()}).encode()
    return ({} if envelope.get("type") == "url_verification" else sign(body, encrypt_key)), body


def sign(body, encrypt_key):
    timestamp, nonce = "1700000000", os.urandom(6).hex()
    return {
        "x-lark-request-timestamp": timestamp,
        "x-lark-request-nonce": nonce,
        "x-lark-signature": sha256(f"{timestamp}{nonce}{encrypt_key}".encode() + body).hexdigest(),
    }
