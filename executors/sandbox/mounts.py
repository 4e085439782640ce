"""Which of the machine's files a sandbox can read."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from executors.sandbox.processes import NotStarted

_SYSTEM: Final = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Not all of /etc: services keep their environment files and private keys there.
_SETTINGS: Final = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "fonts", "mime.types"),
    *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services", "java*", "python3*"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
# Large, and filled from packages that anyone can download.
_PACKAGED: Final = [Path(top, name) for top in ("/", "/usr") for name in (*_SYSTEM[1:], "share", "include")]
_MAX_PRIVATE: Final = 1_000


class Mounts:
    """Mounts the system folders and `shown` at their own paths. In a `hidden` folder, only `shown` paths appear."""

    def __init__(self, shown: Sequence[Path], hidden: Sequence[Path], public: Sequence[Path]) -> None:
        self._named = {str(each) for path in shown for each in (path, *path.parents)}
        self._public = {str(path) for path in (*_PACKAGED, *public)}
        self._private: dict[str, bool] | None = None
        """The private paths to hide, each with whether it is a folder."""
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

    def exposes(self, file: Path) -> bool:
        """Whether the sandbox can read the file under any name."""
        real = file.resolve()
        mounts = ((path, path.resolve()) for path, readable in self._readable.items() if readable)
        names = (path / real.relative_to(source) for path, source in mounts if real.is_relative_to(source))
        return real.exists() and any(map(self.shows, names))

    def arguments(self) -> list[str]:
        """For bwrap. A folder comes before what is inside it."""
        options = [word for link in self._links for word in ("--symlink", str(link.readlink()), str(link))]
        for path, readable in sorted(self._readable.items()):
            options += ["--ro-bind", str(path), str(path)] if readable else ["--tmpfs", str(path)]
        for name, is_folder in (self._private or {}).items():
            options += ["--tmpfs", name, "--remount-ro", name] if is_folder else ["--ro-bind", os.devnull, name]
        return options

    def hide_private(self) -> None:
        """Hide what other users may not read, unless it is configured. An agent started by root could read it."""
        if self._private is not None:
            return
        private, skipped = {}, self._public | set(map(str, self._readable))
        # If a whole folder is private, the operator listed it on purpose, so the modes inside it are ignored.
        pending = [str(path) for path, readable in self._readable.items() if readable and _is_open_to_all(path.stat())]
        pending = [folder for folder in pending if folder not in self._public]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_symlink() or entry.path in skipped:
                        continue
                    if entry.path not in self._named and not _is_open_to_all(entry.stat()):
                        private[entry.path] = entry.is_dir()
                    elif entry.is_dir():
                        pending.append(entry.path)
        if len(private) > _MAX_PRIVATE:
            raise NotStarted(
                f"the sandbox would show over {_MAX_PRIVATE:,} files that only root may read, such as {min(private)}; "
                "run the service as a user of its own, or make them readable with `chmod -R o+rX`"
            )
        self._private = private

    def covers(self) -> list[Path]:
        """The paths at which an empty folder hides the real one."""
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
            # The sandbox sees it as a link (a virtual environment's Python is one), so it needs the target too.
            self._show(Path(os.path.normpath(path.parent / path.readlink())))


def _is_open_to_all(file: os.stat_result) -> bool:
    return bool(file.st_mode & (stat.S_IWOTH if stat.S_ISSOCK(file.st_mode) else stat.S_IROTH))
