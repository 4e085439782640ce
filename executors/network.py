"""Opens the proxy for one turn, and tells the Ticket's programs where it is."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from anyio.abc import SocketAttribute, SocketListener

from executors.listening import serving, unix_listener
from executors.proxy import MAX_CONNECTIONS, Proxy
from executors.sandbox import PROXY_PORT, PROXY_SOCKET
from executors.settings import ExecutorSettings
from executors.transcript import Transcript
from executors.workspace import Workspace


@dataclass(frozen=True)
class Network:
    variables: Mapping[str, str]
    model_url: str = ""
    model_key: str = ""

    def complete(self, configured: Mapping[str, str]) -> dict[str, str]:
        """The proxy's variables, and the configured ones with their placeholders filled."""
        return dict(self.variables) | {
            name: value.replace("{model_url}", self.model_url).replace("{model_key}", self.model_key)
            for name, value in configured.items()
        }


@asynccontextmanager
async def opened(
    settings: ExecutorSettings,
    workspace: Workspace,
    transcript: Transcript,
    *,
    isolated: bool,
    key: str,
    spend: Callable[[int], Awaitable[None]],
) -> AsyncIterator[Network]:
    if not isolated and not settings.model:
        yield Network({})
        return
    async with AsyncExitStack() as stack:
        relay = None
        if settings.model:
            from executors.model_relay import ModelRelay

            relay = ModelRelay(settings.model, key, spend)
            await stack.enter_async_context(relay.client)
        if isolated:
            listener = await unix_listener(workspace.sockets / PROXY_SOCKET)
            url = f"http://127.0.0.1:{PROXY_PORT}"
            variables = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost,::1"}
            variables |= {name.upper(): value for name, value in variables.items()}
        else:
            listener = await SocketListener.from_socket(socket.create_server(("127.0.0.1", 0)))
            url = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
            variables = {}
        proxy = Proxy(settings, workspace.root.name, transcript, relay, hosts=isolated)
        await stack.enter_async_context(serving(listener, proxy.handle, connections=MAX_CONNECTIONS))
        yield Network(variables, url + relay.path, relay.stand_in) if relay else Network(variables)
