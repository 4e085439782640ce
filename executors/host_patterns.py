"""An entry of `hosts` or `private_hosts`, which list what the sandbox's proxy allows."""

import re
from typing import Final, NamedTuple

_ENTRY: Final = re.compile(r"(?:((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)|\[([0-9a-f:]+)\])(?::([0-9]{1,5}))?")
_WEB_PORTS: Final = (80, 443)


class HostPattern(NamedTuple):
    name: str
    ports: tuple[int, ...]

    @classmethod
    def parse(cls, entry: str) -> "HostPattern":
        match = _ENTRY.fullmatch(entry.lower())
        if match is None or int(match[3] or 0) > 65535:
            raise ValueError(f'{entry!r} is not a host; write "example.org", "*.example.com" or "example.com:8443"')
        return cls(match[1] or match[2], (int(match[3]),) if match[3] else _WEB_PORTS)

    def covers(self, host: str, port: int) -> bool:
        named = host.endswith(self.name[1:]) if self.name.startswith("*.") else host == self.name
        return named and port in self.ports
