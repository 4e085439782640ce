"""Assigns the sandbox's loopback ports to the proxy, the agent's own servers and those in `private_hosts`."""

from collections.abc import Sequence
from typing import Final

from executors.settings import HostPattern

_PROXY_PORT: Final = 3128
_ADDRESSES: Final = {"127.0.0.1": ("127.0.0.1",), "localhost": ("127.0.0.1", "::1"), "::1": ("::1",)}
_FIRST_UNPRIVILEGED_PORT: Final = 1024


class Loopback:
    """Programs bypass a proxy for loopback addresses, so each listed port is forwarded into the sandbox."""

    def __init__(self, private_hosts: Sequence[str]) -> None:
        patterns = map(HostPattern.parse, private_hosts)
        listed = [(each.name, port) for each in patterns if each.name in _ADDRESSES for port in each.ports]
        # Nothing in the sandbox may listen on a low port, so such a name has to go to the proxy after all.
        proxied = {name for name, port in listed if port < _FIRST_UNPRIVILEGED_PORT}
        targets = {
            (address, port): f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
            for name, port in listed
            if port >= _FIRST_UNPRIVILEGED_PORT
            for address in _ADDRESSES[name]
        }
        own = "127.0.0.2" if "127.0.0.1" in proxied or ("127.0.0.1", _PROXY_PORT) in targets else "127.0.0.1"
        targets[own, _PROXY_PORT] = ""
        self.proxy_url = f"http://{own}:{_PROXY_PORT}"
        self.no_proxy = ",".join(name for name in dict.fromkeys([own, *_ADDRESSES]) if name not in proxied)
        self.ports = " ".join(f"{address},{port},{target}" for (address, port), target in targets.items())
        """The forwarder's PORTS argument."""
