"""Opens the proxy for one turn, and tells the Ticket's programs where it is."""

import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import SocketAttribute, SocketListener

from executors.network.listening import serving, unix_listener
from executors.network.proxy import MAX_CONNECTIONS, Proxy
from executors.sandbox.launcher import PROXY_SOCKET, Sandbox
from executors.sandbox.loopback import Loopback
from executors.sandbox.transcript import Transcript

_CA_VARIABLES: Final = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
"""Node.js and Python's requests read the system's certificates only when they are told to."""

_CA_FILES: Final = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_CERTIFICATE: Final = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


@asynccontextmanager
async def open_network(
    sandbox: Sandbox,
    transcript: Transcript,
    configured: Mapping[str, str],
    key: str,
    record_tokens: Callable[[int], Awaitable[None]],
) -> AsyncIterator[dict[str, str]]:
    """Yield the programs' environment: the proxy's variables, and `configured` with its placeholders filled in."""
    settings, workspace, isolated = sandbox.settings, sandbox.workspace, sandbox.has_own_network
    variables = await _trust(sandbox) if settings.hosts or settings.private_hosts or settings.network == "open" else {}
    if not isolated and not settings.model:
        yield variables | dict(configured)
        return
    async with AsyncExitStack() as stack:
        relay = None
        if settings.model:
            from executors.network.model_relay import ModelRelay

            relay = ModelRelay(settings.model, key, record_tokens)
            await stack.enter_async_context(relay.client)
        if isolated:
            listener = await unix_listener(workspace.sockets / PROXY_SOCKET)
            loopback = Loopback(settings.private_hosts)
            url = loopback.proxy_url
            for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": loopback.no_proxy}.items():
                variables[name] = variables[name.upper()] = value
        else:
            listener = await SocketListener.from_socket(socket.create_server(("127.0.0.1", 0)))
            url = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        proxy = Proxy(sandbox, transcript, relay)
        await stack.enter_async_context(serving(listener, proxy.handle, connections=MAX_CONNECTIONS))
        model_url, turn_key = (url + relay.path, relay.turn_key) if relay else ("", "")
        yield variables | {
            name: value.replace("{model_url}", model_url).replace("{model_key}", turn_key)
            for name, value in configured.items()
        }


async def _trust(sandbox: Sandbox) -> dict[str, str]:
    """The variables that make programs trust what the service trusts, such as a company's own CA."""
    if not (bundle := await anyio.to_thread.run_sync(_trusted_certificates, sandbox.environ)):
        return {}
    folder, name = sandbox.workspace.sockets, "certificates.pem"
    (folder / name).write_bytes(bundle)
    return dict.fromkeys(_CA_VARIABLES, str(sandbox.inside(folder) / name))


def _trusted_certificates(environ: Mapping[str, str]) -> bytes:
    """The system's certificates plus those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, as PEM. Keys are left out."""
    files = [Path(name) for name in (*_CA_FILES, environ.get("SSL_CERT_FILE")) if name]
    for folder in filter(None, environ.get("SSL_CERT_DIR", "").split(":")):
        # OpenSSL reads only the files that are named by their subject's hash.
        files += Path(folder).glob("????????.[0-9]")
    found: list[bytes] = []
    for file in files:
        with suppress(OSError):
            found += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(found))
