"""The tables `[executor]` and `[executors.NAME]` of the configuration."""

import os
import re
from pathlib import Path, PurePath
from typing import Annotated, Final, Literal, NamedTuple

import msgspec

from eventlog.events import Agent, Price

NulFree = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
NonEmpty = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]
VariableName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]

_ENTRY: Final = re.compile(r"(?:((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)|\[([0-9a-f:]+)\])(?::([0-9]{1,5}))?")
_WEB_PORTS: Final = (80, 443)
_INTERPRETER: Final = re.compile(r"python[0-9.]*|node|ruby|perl|(ba)?sh")


class HostPattern(NamedTuple):
    """An entry of `hosts` or `private_hosts`."""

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


class AgentModelSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The agent's model endpoint. The proxy holds its key."""

    base_url: Annotated[str, msgspec.Meta(pattern=r"\Ahttps?://[^\s/?#@]+(/[^\s?#]*)?\Z")]
    api_key_env: VariableName | None = None
    paths: tuple[str, ...] = (
        "/chat/completions",
        "/responses",
        "/messages",
        "/v1/messages",
        "/v1/messages/count_tokens",
    )
    """The paths below `base_url` that the agent may post to. The key would also open the provider's other APIs."""
    price_per_million: Price | None = None


class CommitSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The rules that a Ticket's commits must follow to be published."""

    author_name: Annotated[str, msgspec.Meta(pattern=r"\A[^<>\x00-\x1f]+\Z")] = "mandated"
    author_email: Annotated[str, msgspec.Meta(pattern=r"\A[^<>\s\x00]+\Z")] = "mandated@localhost"
    sign_off: bool = False
    protect_ci: bool = True
    protected_paths: tuple[NonEmpty, ...] = ()
    max_megabytes: Annotated[float, msgspec.Meta(gt=0, le=1024)] = 20
    max_lfs_megabytes: Annotated[float, msgspec.Meta(gt=0, le=1024)] = 100
    signing_key_file: NonEmpty | None = None

    def signing_key_in(self, home: Path) -> Path | None:
        return home / os.path.expanduser(self.signing_key_file) if self.signing_key_file else None  # noqa: PTH111


class LimitSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one turn may use of the machine."""

    memory_megabytes: Annotated[int, msgspec.Meta(ge=32, le=10**9)] | None = None
    """By default 8,192, or half of the machine's memory if that is less."""
    tmp_megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None
    """The size of /tmp, and of /dev/shm. By default a quarter of the memory."""
    processes: Annotated[int, msgspec.Meta(ge=16, le=1_000_000)] = 2048
    """Each thread counts."""
    disk_megabytes: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 20_480
    files: Annotated[int, msgspec.Meta(ge=100, le=10**12)] = 1_000_000


class TemporalSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where the service and its workers meet."""

    address: Annotated[str, msgspec.Meta(pattern=r"\A[^\s/@]+:[0-9]{1,5}\Z")]
    namespace: NonEmpty = "default"
    task_queue: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_.-]{1,100}\Z")] = "mandated"
    key_env: VariableName
    """Names the secret that the service and its workers share, and that Temporal never gets."""
    api_key_env: VariableName | None = None
    tls: bool = False
    """An API key or a certificate turns it on too."""
    ca_file: NonEmpty | None = None
    certificate_file: NonEmpty | None = None
    private_key_file: NonEmpty | None = None
    silence_seconds: Annotated[float, msgspec.Meta(ge=2, le=60)] = 10
    """After this long without a word from the other, each side gives the turn up."""

    def __post_init__(self) -> None:
        if bool(self.certificate_file) != bool(self.private_key_file):
            raise ValueError("`certificate_file` and `private_key_file` go together")


class ExecutorSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kind: Literal["command", "acp"]
    command: Annotated[tuple[NulFree, ...], msgspec.Meta(min_length=1)]
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    slots: Annotated[int, msgspec.Meta(ge=1)] = 4
    keep_days: Annotated[float, msgspec.Meta(ge=0)] = 7
    """How long a workspace stays after its Ticket ended."""
    setup: tuple[NulFree, ...] = ()
    setup_minutes: Annotated[float, msgspec.Meta(gt=0)] = 15
    reuse_setup_hours: Annotated[float, msgspec.Meta(ge=0)] = 24
    """For how long other Tickets get a copy of what `setup` made. With 0, each runs it."""
    reuse_setup_megabytes: Annotated[float, msgspec.Meta(gt=0)] = 10_240
    """The disk space for those results."""
    lfs_megabytes: Annotated[float, msgspec.Meta(ge=0)] = 1024
    """How much Git LFS content the host fetches for a turn."""
    env: dict[VariableName, NulFree] = {}
    pass_env: tuple[VariableName, ...] = ()
    read_only: tuple[NonEmpty, ...] = ()
    network: Literal["proxy", "open"] = "proxy"
    hosts: tuple[str, ...] = ()
    private_hosts: tuple[str, ...] = ()
    """Like `hosts`, for names that are meant to resolve to a private or loopback address."""
    model: AgentModelSettings | None = None
    commits: CommitSettings = CommitSettings()
    limits: LimitSettings = LimitSettings()
    temporal: TemporalSettings | None = None
    """If set, turns run on workers."""

    def __post_init__(self) -> None:
        for entry in (*self.hosts, *self.private_hosts):
            HostPattern.parse(entry)
        for name, value in self.env.items():
            if self.model is None and ("{model_url}" in value or "{model_key}" in value):
                raise ValueError(f"env.{name} refers to the agent's model, but there is no [executor.model]")

    @property
    def price(self) -> Price | None:
        return self.model.price_per_million if self.model else None

    def key_files(self, home: Path) -> list[Path]:
        """The secret files that these settings name."""
        names = (self.commits.signing_key_file, self.temporal.private_key_file if self.temporal else None)
        return [home / os.path.expanduser(name) for name in names if name]  # noqa: PTH111

    def agent(self) -> Agent:
        """What these settings say about a turn that runs with them. Without the sandbox, the network is open too."""
        program, *arguments = self.command
        if _INTERPRETER.fullmatch(PurePath(program).name):
            program = next((each for each in arguments if re.fullmatch(r"[\w./-]+\.\w+", each)), program)
        unsandboxed = self.sandbox == "none"
        open_network = unsandboxed or self.network == "open"
        return Agent(name=PurePath(program).name, unsandboxed=unsandboxed, open_network=open_network, price=self.price)
