"""Starts a Ticket's programs in a bubblewrap sandbox or, with `sandbox = "none"`, without isolation."""

import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import anyio

from executors.sandbox import standalone
from executors.sandbox.limits import Limits
from executors.sandbox.loopback import Loopback
from executors.sandbox.mounts import Mounts
from executors.sandbox.processes import Child, NotStarted, start_process
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings

PROXY_SOCKET: Final = "proxy"

_INSIDE: Final = Path("/mandated")
_ISOLATION: Final = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"),
    # In a user namespace of its own, a program could mount a tmpfs of any size.
    *("--disable-userns", "--proc", "/proc", "--dev", "/dev"),
)
_NAMESPACE_ADVICE: Final = (
    "allow this user to create user namespaces. On Ubuntu 24.04, run as root: `apt install apparmor-profiles && "
    "cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`. In Docker, start the container with "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
)


@dataclass
class Sandbox:
    """Runs programs in the Ticket's directory, with a clean environment and resource limits but no isolation."""

    settings: ExecutorSettings
    home: Path
    environ: Mapping[str, str]
    workspace: Workspace
    mirror: Path | None
    limits: Limits
    keys: Sequence[Path] = ()
    """The secret files of the Sources and of other executors."""
    has_own_network: bool = field(default=False, init=False)

    @property
    def _service_path(self) -> str:
        return self.environ.get("PATH", os.defpath)

    def inside(self, folder: Path) -> Path:
        """The path at which programs see a workspace folder, the mirror, or the standalone programs."""
        return folder

    def start(
        self, command: Sequence[str], env: Mapping[str, str], *, configured: bool = False, read_only: bool = False
    ) -> AbstractAsyncContextManager[Child]:
        """`env` is added to the few variables that every program gets. Raises NotStarted or OverLimit.

        `configured` is true for the agent and `setup`, and false for the host's scripts. Configured programs get the
        proxy, and if they fill the disk, what they wrote is deleted.

        With `read_only`, a real sandbox keeps the program from writing to the Ticket's folders, and so need not count
        their files afterwards.
        """
        watch = self.limits.for_watchdog(self.workspace, sandboxed=False, may_delete=configured)
        return start_process(command, cwd=self.workspace.work, env=self._variables(env), watch=watch)

    def script(self, name: str, *arguments: str) -> list[str]:
        """The command for one of the standalone programs that work on the clone."""
        folder, supplies = self.inside(standalone.FOLDER), str(self.inside(self.workspace.supplies))
        lfs_filter = shlex.join(standalone.command("lfs_filter", supplies, folder=folder))
        program, _, kind = name.partition(".")
        start = standalone.command(program, folder=folder) if kind == "py" else ["/bin/sh", str(folder / name)]
        variables = (f"PYTHON={standalone.PYTHON}", f"SUPPLIES={supplies}", f"LFS_FILTER={lfs_filter}")
        return ["/usr/bin/env", *variables, *start, *arguments]

    def resolve(self, command: Sequence[str]) -> list[str]:
        """Look up a configured command's program, and make the paths of files in the home absolute."""
        program, *arguments = (str(self._named_file(word) or word) for word in command)
        if "/" in program:
            return [program, *arguments]
        if found := shutil.which(program, path=self.settings.env.get("PATH", self._search_path())):
            return [found, *arguments]
        if hidden := shutil.which(program, path=self._service_path):
            raise NotStarted(
                f"{hidden} is not on the agent's PATH; add the folder that it is installed in to read_only "
                "under [executor], or give its full path"
            )
        raise NotStarted(f"{program} is not on PATH; install it, or correct the command under [executor]")

    def files_named_by(self, words: Sequence[str]) -> list[Path]:
        """The files on this machine that words from the configuration name."""
        return list(filter(None, map(self._named_file, words)))

    def _path(self, configured: str) -> Path:
        operator_home = self.environ.get("HOME") or os.path.expanduser("~")  # noqa: PTH111
        expanded = operator_home + configured[1:] if configured.partition("/")[0] == "~" else configured
        return Path(os.path.normpath(self.home / expanded))

    def _named_file(self, word: str) -> Path | None:
        # Unlike Path.is_file, this takes a word that is too long for a path, such as an inline script.
        return path if os.path.isfile(path := self._path(word)) else None  # noqa: PTH113

    def _search_path(self) -> str:
        # A relative entry would find programs in the repository.
        return os.pathsep.join(entry for entry in self._service_path.split(os.pathsep) if entry.startswith("/"))

    def _variables(self, extra: Mapping[str, str]) -> dict[str, str]:
        commits = self.settings.commits
        return {
            "PATH": self._search_path(),
            "HOME": str(self.inside(self.workspace.agent_home)),
            "LANG": "C.UTF-8",
            # Otherwise git, in a directory without a clone, would find a repository that the home lies in.
            "GIT_CEILING_DIRECTORIES": str(self.inside(self.workspace.work).parent),
            "GIT_AUTHOR_NAME": commits.author_name,
            "GIT_AUTHOR_EMAIL": commits.author_email,
            "GIT_COMMITTER_NAME": commits.author_name,
            "GIT_COMMITTER_EMAIL": commits.author_email,
            **extra,
        }


@dataclass
class Bubblewrap(Sandbox):
    def __post_init__(self) -> None:
        settings, workspace, mirror = self.settings, self.workspace, self.mirror
        self.has_own_network = settings.network == "proxy"
        self._inner_names = {workspace.work: "work", workspace.agent_home: "home", workspace.sockets: "sockets"}
        self._inner_names |= {standalone.FOLDER: "standalone", workspace.supplies: "supplies"}
        self._inner_names |= {mirror: "origin.git"} if mirror else {}
        read_only = [self._path(entry) for entry in settings.read_only]
        for path in read_only:
            if not path.exists():
                raise NotStarted(f"{path} does not exist; correct read_only under [executor]")
            if path == path.parent:
                raise NotStarted("/ would cover the sandbox's own /proc; name the folders in it under read_only")
        named_files = self.files_named_by((*settings.command, *settings.setup))
        python = (standalone.PYTHON, Path(sys.base_prefix, sys.platlibdir).resolve())
        self._mounts = Mounts([*read_only, *python, *named_files], hidden=[self.home, self._path("~")], public=python)
        for key in (*settings.key_files(self.home), *self.keys):
            if self._mounts.exposes(key):
                raise NotStarted(f"the agent could read the secret key {key}; move it into {self.home}")

    def inside(self, folder: Path) -> Path:
        return _INSIDE / self._inner_names[folder]

    @asynccontextmanager
    async def start(
        self, command: Sequence[str], env: Mapping[str, str], *, configured: bool = False, read_only: bool = False
    ) -> AsyncIterator[Child]:
        bwrap = shutil.which("bwrap", path=self._service_path)
        if bwrap is None:
            raise NotStarted("bubblewrap is not installed; install it (apt install bubblewrap)")
        # An agent can remove its own permissions. These are mount points, so it cannot replace them with links.
        for folder in (self.workspace.work, self.workspace.agent_home):
            folder.chmod(0o700)
        # A workspace of release 0.1 has none.
        self.workspace.supplies.mkdir(exist_ok=True)
        if os.geteuid() == 0:
            await anyio.to_thread.run_sync(self._mounts.hide_private)
        network = ["--unshare-net"] if self.has_own_network else []
        prefix = [bwrap, *_ISOLATION, *self._mount_arguments(read_only), *network, "--"]
        ports = Loopback(self.settings.private_hosts).ports if configured and self.has_own_network else ""
        proxy = str(self.inside(self.workspace.sockets) / PROXY_SOCKET)

        def wrapper(lifeline: int) -> list[str]:
            folder = self.inside(standalone.FOLDER)
            processes = str(self.settings.limits.processes)
            return [*prefix, *standalone.command("forwarder", str(lifeline), processes, ports, proxy, folder=folder)]

        watch = self.limits.for_watchdog(self.workspace, sandboxed=True, may_delete=configured, read_only=read_only)
        async with AsyncExitStack() as stack:
            try:
                # Start outside the Ticket's directory: before the sandbox exists, nothing may depend on its files.
                child = await stack.enter_async_context(
                    start_process(command, cwd=Path("/"), env=self._variables(env), wrapper=wrapper, watch=watch)
                )
            except NotStarted as error:
                if not str(error).startswith("bwrap:"):
                    raise
                advice = "install bubblewrap 0.8 or newer" if "Unknown option" in str(error) else _NAMESPACE_ADVICE
                raise NotStarted(f"bubblewrap does not work here ({error}); {advice}") from None
            yield child

    def _mount_arguments(self, read_only: bool) -> list[str]:
        tmpfs = ["--size", str(self.limits.tmp_bytes), "--tmpfs"]
        arguments = [*tmpfs, "/tmp", *tmpfs, "/dev/shm", *self._mounts.arguments()]
        for folder in self._inner_names:
            writable = not read_only and folder in (self.workspace.work, self.workspace.agent_home)
            arguments += ["--bind" if writable else "--ro-bind", str(folder), str(self.inside(folder))]
        # Each of these is a tmpfs without a size limit, so it must not be writable.
        for path in ("/", "/dev", *map(str, self._mounts.covers())):
            arguments += ["--remount-ro", path]
        return [*arguments, "--chdir", str(self.inside(self.workspace.work))]

    def _search_path(self) -> str:
        entries = [*super()._search_path().split(os.pathsep), "/usr/local/bin", "/usr/bin", "/bin"]
        return os.pathsep.join(entry for entry in dict.fromkeys(entries) if self._mounts.shows(Path(entry)))
