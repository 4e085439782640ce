"""Opens the proxy for one turn, and tells the Ticket's programs where it is."""

import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import anyio
from anyio.abc import SocketAttribute, SocketListener

from executors.network import certificates
from executors.network.listening import serving, unix_listener
from executors.network.proxy import MAX_CONNECTIONS, Proxy
from executors.network.usage import RecordTokens
from executors.sandbox.launcher import PROXY_SOCKET, Sandbox
from executors.sandbox.loopback import Loopback
from executors.sandbox.transcript import Transcript


class TurnNetwork(NamedTuple):
    env: dict[str, str]
    """The proxy's variables, and the configured ones with their placeholders filled in."""
    own_values: tuple[str, ...] = ()
    """What was filled in that is different in every turn."""


@asynccontextmanager
async def open_network(
    sandbox: Sandbox,
    transcript: Transcript,
    configured: Mapping[str, str],
    key: str,
    record_tokens: RecordTokens,
) -> AsyncIterator[TurnNetwork]:
    settings, workspace, isolated = sandbox.settings, sandbox.workspace, sandbox.has_own_network
    variables = await _trust(sandbox) if settings.hosts or settings.private_hosts or settings.network == "open" else {}
    if not isolated and not settings.model:
        yield TurnNetwork(variables | dict(configured))
        return
    async with AsyncExitStack() as stack:
        relay = None
        if settings.model:
            from executors.network.model_relay import ModelRelay

            relay = ModelRelay(settings.model, key, record_tokens, transcript)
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
        variables |= {
            name: value.replace("{model_url}", model_url).replace("{model_key}", turn_key)
            for name, value in configured.items()
        }
        yield TurnNetwork(variables, tuple(filter(None, [turn_key, "" if isolated else model_url])))


async def _trust(sandbox: Sandbox) -> dict[str, str]:
    """The variables that make programs trust what the service trusts, such as a company's own CA."""
    if not (bundle := await anyio.to_thread.run_sync(certificates.trusted, sandbox.environ)):
        return {}
    folder, name = sandbox.workspace.sockets, "certificates.pem"
    (folder / name).write_bytes(bundle)
    return dict.fromkeys(certificates.VARIABLES, str(sandbox.inside(folder) / name))
