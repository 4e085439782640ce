"""Gives a Ticket's programs the certificate authorities that the service trusts."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

VARIABLES: Final = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
"""Node.js and Python's requests read the system's certificates only when they are told to."""

_SYSTEM: Final = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_CERTIFICATE: Final = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


def trusted(environ: Mapping[str, str]) -> bytes:
    """The system's certificates plus those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, as PEM. Keys are left out."""
    files = [Path(name) for name in (*_SYSTEM, environ.get("SSL_CERT_FILE")) if name]
    for folder in filter(None, environ.get("SSL_CERT_DIR", "").split(":")):
        # OpenSSL reads only the files that are named by their subject's hash.
        files += Path(folder).glob("????????.[0-9]")
    found: list[bytes] = []
    for file in files:
        with suppress(OSError):
            found += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(found))
