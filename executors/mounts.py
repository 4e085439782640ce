"""Which of the machine's files a sandbox can read."""

import os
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

    def __init__(self, shown: Sequence[Path], hidden: Sequence[Path]) -> None:
        self._hidden = [folder.resolve() for folder in hidden]
        self._readable: dict[Path, bool] = {}
        system = [Path("/", name) for name in _SYSTEM]
        self._links = [path for path in system if path.is_symlink()]
        settings = (path for name in _SETTINGS for path in Path("/etc").glob(name))
        # A folder first, since nothing can be mounted on a link inside it.
        for path in sorted({*system, *settings, *shown}):
            self._show(path)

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

    def covers(self) -> list[Path]:
        """The empty folders that lie over the hidden ones."""
        return [path for path, readable in self._readable.items() if not readable]

    def _show(self, path: Path) -> None:
        if not path.exists() or path in self._links:
            return
        if not self.shows(path):
            self._readable[path] = True
            real = path.resolve()
            for folder in self._hidden:
                if folder.is_relative_to(real) and folder.exists():
                    self._readable[path / folder.relative_to(real)] = False
        elif path not in self._readable and path.is_symlink():
            # It stays a link, as a virtual environment's interpreter does, so what it leads to has to be there.
            self._show(Path(os.path.normpath(path.parent / path.readlink())))
