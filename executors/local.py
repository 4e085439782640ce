"""The Executor that runs turns on this machine."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import ClassVar, Final

import anyio
from msgspec.structs import replace

from eventlog.findings import Finding
from eventlog.masking import Secrets
from executors.agents import command
from executors.agents.images import image_files
from executors.agents.turn_context import Driver, TurnContext, UsageRecorder
from executors.git.branch import Upstream, read_upstream
from executors.git.commit_store import CommitStore
from executors.git.commits import Commits, take_commits
from executors.git.completing import add_supplies, adopt_signed
from executors.git.following import follow
from executors.git.mirror import Heads, Mirror
from executors.git.preparation import Preparation
from executors.git.publishing import Publisher
from executors.git.signing_key import check_signing_key, secret_lines
from executors.git.supplies import Supplier, Supplies, require_submodules_allowed
from executors.network.turn_network import open_network
from executors.port import (
    ExecutorError,
    Host,
    Pushed,
    Refusal,
    Repository,
    Review,
    SubmoduleAccess,
    Turn,
    TurnResult,
)
from executors.sandbox.checks import check_sandbox
from executors.sandbox.launcher import Bubblewrap, Sandbox
from executors.sandbox.limits import Limits, OverLimit
from executors.sandbox.processes import NotStarted
from executors.sandbox.transcript import Transcript, TurnFailed
from executors.sandbox.variables import agents_secrets, configured_variables, model_key, passed_secrets
from executors.sandbox.workspace import Workspace
from executors.settings import ExecutorSettings
from executors.setup.key import result_key, starts_from_default_branch
from executors.setup.reuse import RunningSetups, SharedSetup
from executors.setup.store import SetupLabel, SetupStore

_COMMITS_MISSING: Final = (
    "Your latest commits did not reach the machine that publishes. Check that you still have them, and report again."
)


@dataclass(eq=False, repr=False)
class LocalExecutor:
    settings: ExecutorSettings
    home: Path
    environ: Mapping[str, str]
    service_secrets: Callable[[], Sequence[str]]
    min_free_bytes: int = 0
    submodules: SubmoduleAccess | None = None
    keys: Sequence[Path] = ()
    """Every secret file that the configuration names. No sandbox may be able to read one."""
    running_setups: RunningSetups = field(default_factory=dict)
    _is_remote: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._store = self.home
        """Holds the workspaces, the mirrors, the saved set-ups and the running turns' recordings."""
        self._mirrors: dict[Path, Mirror] = {}

    async def run(self, turn: Turn, host: Host) -> TurnResult:
        secrets = self._all_secrets(turn.repository)
        try:
            transcript = Transcript(self._store, turn, secrets)
        except OSError as error:
            return TurnResult("not_started", f"could not create the transcript: {error}")
        with closing(transcript):
            try:
                result = await self._run(turn, host, transcript, secrets)
            except* TurnFailed as failures:
                result = TurnResult("failed", str(first_error(failures)))
            except* OverLimit as failures:
                result = TurnResult("failed", f"the agent {first_error(failures)}")
            except* (NotStarted, ExecutorError, OSError) as failures:
                result = TurnResult("not_started", secrets.mask(str(first_error(failures))))
            if result.outcome != "finished":
                transcript.note(f"{result.outcome.replace('_', ' ')}: {result.cause}")
        if result.outcome == "failed":
            # Without this notice, an agent that resumes its conversation would repeat the mistake.
            with suppress(OSError):
                self._workspace(turn.briefing.ticket).add_notice(f"Your last turn failed: {result.cause}.")
        return result

    async def publish(
        self,
        ticket: str,
        repository: Repository,
        wanted: Callable[[], Awaitable[bool]],
        turn: int,
        review: Review | None = None,
    ) -> Pushed:
        secrets = self._all_secrets(repository).including(passed_secrets(self.settings, self.environ))
        workspace, mirror = self._workspace(ticket), self._mirror(repository)
        commits = partial(self._commits, workspace, repository, turn)
        publisher = Publisher(
            self.settings.commits, self.environ, secrets, workspace, commits, mirror, repository, self._store
        )
        try:
            await self._require_submodules_allowed(workspace, repository)
            return await publisher.publish(wanted, review)
        except Refusal as refusal:
            raise type(refusal)(secrets.mask(str(refusal))) from None
        except (ExecutorError, NotStarted, OSError) as error:
            raise ExecutorError(secrets.mask(str(error))) from None

    async def workspaces(self) -> Sequence[str]:
        return sorted(folder.name for folder in self._store.glob("workspaces/*/"))

    async def discard(self, ticket: str) -> None:
        await self._workspace(ticket).remove()

    async def check(self) -> list[Finding]:
        findings = await check_sandbox(self.settings, self.environ, self._all_secrets(None), self._sandbox)
        return findings + check_signing_key(self.settings.commits, self.home)

    def secrets(self) -> Sequence[str]:
        model, temporal = self.settings.model, self.settings.temporal
        names = [model.api_key_env if model else None, *((temporal.key_env, temporal.api_key_env) if temporal else ())]
        values = [value for name in names if name and (value := self.environ.get(name, "").strip())]
        return values + secret_lines(self.settings.commits.signing_key_in(self.home))

    async def _run(self, turn: Turn, host: Host, transcript: Transcript, secrets: Secrets) -> TurnResult:
        settings, repository = self.settings, turn.repository
        workspace = self._workspace(turn.briefing.ticket)
        mirror = self._mirror(repository) if repository else None
        sandbox = self._sandbox(workspace, mirror)
        agent = sandbox.resolve(settings.command)
        variables = configured_variables(settings, self.environ, secrets)
        transcript.hide(agents_secrets(settings, self.environ))
        key = model_key(settings, self.environ)
        # The protocol libraries take seconds to import. In a thread, that does not block the service.
        drive = command.drive if settings.kind == "command" else await anyio.to_thread.run_sync(_import_acp_driver)
        preparation = Preparation(sandbox, transcript)
        preparation.create_folders()
        workspace.hand_to(turn.executor)
        try:
            await preparation.leave_other_repository(repository, mirror)
            await self._require_submodules_allowed(workspace, repository)
            upstream = await self._check_out(preparation, turn)
        except Refusal as blocked:
            return TurnResult("not_started", secrets.mask(str(blocked)), is_public=True)
        if repository and upstream:
            if upstream.signed:
                await adopt_signed(sandbox, transcript, repository.branch, upstream.signed)
            supplies = await self._gather(workspace, repository, upstream.heads)
            await follow(sandbox, transcript, repository.branch, upstream, turn.number)
            if supplies and not await add_supplies(preparation, supplies):
                preparation.is_untouched = False
        shared = await self._shared_setup(preparation, turn, upstream.heads, variables) if upstream else None
        async with open_network(sandbox, transcript, variables, key, UsageRecorder(host).record) as (env, own_values):
            async with self._alone_in_clone():
                await (shared.run(env, own_values) if shared else preparation.set_up(repository, env))
            if notice := workspace.notice.read():
                turn = replace(turn, briefing=replace(turn.briefing, prompt=f"{turn.briefing.prompt}\n\n{notice}"))
            start_agent = partial(sandbox.start, agent, env, configured=True)
            with image_files(turn, sandbox) as turn, anyio.move_on_after(turn.seconds):
                passed = passed_secrets(settings, self.environ)
                await drive(TurnContext(turn, host, transcript, workspace, sandbox, start_agent, passed))
                workspace.notice.path.unlink(missing_ok=True)
                return TurnResult("finished")
        return TurnResult("timed_out", f"the turn took more than {turn.seconds:g} seconds")

    async def _check_out(self, preparation: Preparation, turn: Turn) -> Upstream | None:
        """If workers ran the Ticket's latest turns, continue from the commits that they sent."""
        if not (repository := turn.repository):
            return None
        workspace = preparation.sandbox.workspace
        store = CommitStore(workspace, repository.branch)
        fetch = partial(self._fetch, workspace, repository)
        upstream = await preparation.check_out(repository, self._mirror(repository), fetch)
        if (saved := await store.read()).commits.tip:
            workspace.conversation.path.unlink(missing_ok=True)
            await preparation.restore(repository.branch, saved.commits, turn.number, upstream)
        store.clear()
        return upstream

    def _alone_in_clone(self) -> AbstractAsyncContextManager[object]:
        """Keeps the host's own git commands out of the clone. Their temporary files would pass for the set-up's."""
        return nullcontext()

    async def _shared_setup(
        self, preparation: Preparation, turn: Turn, heads: Heads, variables: Mapping[str, str]
    ) -> SharedSetup | None:
        """None if this Ticket may neither use another's set-up nor pass on its own."""
        settings, repository = self.settings, turn.repository
        store = SetupStore(self._store / "setups", turn.executor, settings, self.min_free_bytes)
        await store.tidy()
        # Without the sandbox, each Ticket's directory has another path, and an agent could change the saved files.
        if not (settings.setup and settings.reuse_setup_hours and settings.sandbox != "none" and repository):
            return None
        if not (starts_from_default_branch(repository, heads) and preparation.is_untouched):
            return None
        refs = await preparation.output_of(["git", "show-ref", "--head", "--tags"])
        # The mirror can move on between the fetch for this turn and the checkout.
        if not (refs and refs.startswith(f"{heads.base} HEAD\n".encode())):
            return None
        key = await anyio.to_thread.run_sync(result_key, preparation.sandbox, heads.base_name, refs, variables)
        label = SetupLabel(ticket=turn.briefing.ticket, turn=turn.number)
        return SharedSetup(preparation, repository, store, self.running_setups, key, label)

    async def _require_submodules_allowed(self, workspace: Workspace, repository: Repository | None) -> None:
        if repository and self.submodules:
            await require_submodules_allowed(workspace, repository, self.submodules)

    async def _fetch(self, workspace: Workspace, repository: Repository) -> Upstream:
        return await read_upstream(workspace, self._mirror(repository), repository, self.settings.commits)

    async def _gather(self, workspace: Workspace, repository: Repository, heads: Heads) -> Supplies | None:
        secrets, megabytes = self._all_secrets(repository), self.settings.lfs_megabytes
        supplier = Supplier(self._store, workspace, self.environ, secrets, self.submodules, megabytes)
        return await supplier.gather(repository, self._mirror(repository), heads)

    async def _commits(self, workspace: Workspace, repository: Repository, turn: int) -> Commits:
        saved = await CommitStore(workspace, repository.branch).read()
        if not saved.turn and (workspace.has_clone or not self._is_remote):
            return await self._commits_in_clone(workspace, repository)
        # The saved turn is an older one if later turns ran under a service with another home.
        if saved.turn < turn or saved.commits.tip is None:
            return Commits(None, objection=saved.commits.objection or _COMMITS_MISSING)
        return saved.commits

    async def _commits_in_clone(self, workspace: Workspace, repository: Repository) -> Commits:
        return await take_commits(self._sandbox(workspace, self._mirror(repository)), repository.branch)

    def _workspace(self, ticket: str) -> Workspace:
        return Workspace(self._store / "workspaces" / ticket)

    def _mirror(self, repository: Repository) -> Mirror:
        mirror = Mirror(self._store, repository.url, self.environ, repository.id)
        return self._mirrors.setdefault(mirror.folder, mirror)

    def _sandbox(self, workspace: Workspace, mirror: Mirror | None = None) -> Sandbox:
        kind = Sandbox if self.settings.sandbox == "none" else Bubblewrap
        limits = Limits(self.settings.limits, self.min_free_bytes)
        # Those paths of a remote executor are on its workers.
        settings = replace(self.settings, read_only=()) if self._is_remote else self.settings
        return kind(settings, self.home, self.environ, workspace, mirror.folder if mirror else None, limits, self.keys)

    def _all_secrets(self, repository: Repository | None) -> Secrets:
        credential = repository.authorization.split()[-1:] if repository and repository.authorization else []
        return Secrets([*self.service_secrets(), *self.secrets(), *credential])


def _import_acp_driver() -> Driver:
    from executors.agents.acp.driver import drive

    return drive


def first_error(error: BaseException) -> BaseException:
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
