"""Which proxy a request goes through, according to `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`."""

import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Final
from urllib.parse import SplitResult, urlsplit

_SCHEMES: Final = {"ws": "http", "wss": "https"}
# With SOCKS the proxy always looks up the name, since this machine often cannot.
_PROXY_SCHEMES: Final = {
    "http": "http",
    "https": "https",
    "socks": "socks5h",
    "socks5": "socks5h",
    "socks5h": "socks5h",
}
_PORTS: Final = {"http": 80, "https": 443, "socks5h": 1080}
_LOOPBACK_NAMES: Final = ("localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback")


class BadProxy(ValueError):
    """The message names the variable and never its value, which may hold a password."""


def proxy_for(url: str, environ: Mapping[str, str] = os.environ) -> str | None:
    """The proxy for this URL, or None for a direct connection. Raises BadProxy.

    The proxy is `scheme://[user:password@]host:port`, where the scheme is `http`, `https` or `socks5h`.
    """
    if bypasses_proxy(url, environ):
        return None
    for name in (f"{_scheme(urlsplit(url))}_proxy", "all_proxy"):
        variable = _spelling(name, environ)
        if value := environ.get(variable, "").strip():
            return _proxy_url(variable, value)
    return None


def bypasses_proxy(url: str, environ: Mapping[str, str] = os.environ) -> bool:
    """Whether the URL is on this machine or matches `no_proxy`."""
    target = urlsplit(url)
    entries = environ.get(_spelling("no_proxy", environ), "").lower().replace(",", " ").split()
    return is_loopback(target.hostname or "") or any(_matches(entry, target) for entry in entries)


def is_loopback(host: str) -> bool:
    if (address := _address(host)) is not None:
        return address.is_loopback or address.is_unspecified
    name = host.lower().removesuffix(".")
    return name in _LOOPBACK_NAMES or name.endswith(".localhost")


def _spelling(name: str, environ: Mapping[str, str]) -> str:
    """The lower-case variable wins, as it does for curl."""
    return name if name in environ else name.upper()


def _scheme(target: SplitResult) -> str:
    return _SCHEMES.get(target.scheme, target.scheme)


def _proxy_url(variable: str, value: str) -> str:
    with suppress(ValueError):
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        scheme, host = _PROXY_SCHEMES.get(proxy.scheme), proxy.hostname or ""
        if scheme and re.fullmatch(r"[\w.:-]+", host) and value.isprintable():
            login = f"{proxy.username}:{proxy.password or ''}@" if proxy.username else ""
            host = f"[{IPv6Address(host)}]" if ":" in host else host.encode("idna").decode()
            return f"{scheme}://{login}{host}:{proxy.port or _PORTS[scheme]}"
    raise BadProxy(f"{variable} must be an http://, https:// or socks5:// URL, such as http://proxy.example.com:3128")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        address = ip_address(host)
        return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    # The system also takes short forms, such as 127.1.
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def _matches(entry: str, target: SplitResult) -> bool:
    """An entry that cannot be read matches nothing: other programs share the variable, and have forms of their own."""
    host, scheme = (target.hostname or "").removesuffix("."), _scheme(target)
    with suppress(ValueError):
        network = ip_network(re.sub(r"^\[(.*)\](?=/|$)", r"\1", entry), strict=False)
        return (address := _address(host)) is not None and address in network
    with suppress(ValueError):
        listed = urlsplit(entry if "://" in entry else f"//{entry}")
        if listed.scheme not in ("", "all", scheme) or listed.port not in (None, target.port or _PORTS.get(scheme)):
            return False
        name = (listed.hostname or "").removesuffix(".")
        if name.startswith(("*", ".")):
            return host.endswith(name.removeprefix("*"))
        return bool(name) and (host == name or host.endswith(f".{name}"))
    return False
