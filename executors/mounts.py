"""Which of the machine's files a sandbox can read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final

_SYSTEM: Final = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Not all of /etc: services keep their environment files and private keys there.
_SETTINGS: Final = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "fonts", "mime.types"),
    *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services", "java*", "python3*"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)


class Mounts:
    """The system, and what is shown, at the same paths. A hidden folder shows only what is named inside it."""

    def __init__(self, hidden: Sequence[Path]) -> None:
        self._hidden = [folder.resolve() for folder in hidden]
        self._readable: dict[Path, bool] = {}
        self._links: list[Path] = []
        for path in (Path("/", name) for name in _SYSTEM):
            if path.is_symlink():
                self._links.append(path)
            elif path.exists():
                self.show(path)
        for name in _SETTINGS:
            for path in filter(Path.exists, Path("/etc").glob(name)):
                self.show(path)

    def show(self, path: Path) -> None:
        if self.shows(path):
            return
        self._readable[path] = True
        real = path.resolve()
        for folder in self._hidden:
            if folder.is_relative_to(real) and folder.exists():
                self._readable[path / folder.relative_to(real)] = False

    def shows(self, path: Path) -> bool:
        for place in (path, *path.parents):
            if place in self._readable or place in self._links:
                return self._readable.get(place, True)
        return False

    def arguments(self) -> list[str]:
        """For bwrap. A folder comes before what is inside it."""
        words = [word for link in self._links for word in ("--symlink", str(link.readlink()), str(link))]
        for path, readable in sorted(self._readable.items()):
            words += ["--ro-bind", str(path), str(path)] if readable else ["--tmpfs", str(path)]
        return words
