"""`changes --reconcile`: compares the log with what the forges hold."""

from collections.abc import Mapping, Sequence

import anyio
from msgspec import Struct

from eventlog.arrivals import source_of
from eventlog.instants import Instant, instant
from mandated.audit.verify.database import verify_log
from mandated.audit.verify.forge_checkpoints import CheckpointState, ForgeCheckpoints
from mandated.engine.state import Refused
from mandated.home.folder import Home, NotReady
from mandated.home.installation import Installation
from mandated.home.signing import public_key
from mandated.queries.changes import ChangeFilter
from mandated.queries.filters import is_in_place
from mandated.queries.forge_merges import checkpoint_written, has_merge, repositories_worked_in, with_log_key, work_of
from projections.records import pull_request_name
from projections.snapshot import Snapshot
from projections.thread_keys import spelled
from sources.port import Later, SourceError
from sources.watch_port import ListedPullRequest, PullRequestList


class MissingMerge(Struct):
    pull_request: str
    url: str | None
    merged_at: Instant
    merge_commit: str | None
    tickets: list[str]
    """Those that the log connects with it."""


class CheckpointFinding(Struct):
    pull_request: str
    url: str | None
    state: CheckpointState
    message: str


class Reconciliation(Struct):
    ok: bool = True
    """No merge is missing, the log is intact, and a recorded restore explains each checkpoint that differs."""
    places: list[str] = []
    """The repositories that were asked."""
    not_asked: list[str] = []
    """Those in which the log has pull requests, and which no Source can reach any more."""
    merges: int = 0
    """How many merged pull requests of the bot they have."""
    missing: list[MissingMerge] = []
    matching_checkpoints: int = 0
    checkpoints: list[CheckpointFinding] = []
    """Those that do not match the log."""
    damage: str | None = None
    """What `verify` finds wrong with the log."""

    @property
    def summary(self) -> str:
        checkpoints = self.matching_checkpoints + len(self.checkpoints)
        return (
            f"{'The list is complete. ' * (self.ok and not self.not_asked)}"
            f"The log has {self.merges - len(self.missing):,} of the forge's {self.merges:,} merges, "
            f"and matches {self.matching_checkpoints:,} of its {checkpoints:,} checkpoints."
        ) + (
            f" Merges may be missing in what could not be asked: {', '.join(self.not_asked)}." if self.not_asked else ""
        )


def reconcile(home: Home, environ: Mapping[str, str], wanted: ChangeFilter) -> Reconciliation:
    """It only reads. The filter narrows the merges, while every checkpoint is checked."""
    installation = Installation(home, environ)
    with home.snapshot() as state:
        worked_in = repositories_worked_in(state)
    # The forges come first, so that the log has every event that their checkpoints cover.
    listings = anyio.run(_ask_forges, installation, worked_in)
    result = Reconciliation(places=[each.place for each in listings])
    with home.snapshot() as state:
        asked = set(map(pull_request_name, result.places))
        unasked = (place for place in worked_in if pull_request_name(place) not in asked)
        result.not_asked = [place for place in unasked if is_in_place(state, wanted.place, spelled(state, place))]
        if wanted.place and not any(is_in_place(state, wanted.place, spelled(state, each)) for each in result.places):
            raise Refused(f"no forge has a repository `{wanted.place}` that the configuration names")
        # A checkpoint vouches for the events before it only if the chain is whole.
        if not (verdict := verify_log(state.log)).ok:
            result.damage = f"position {verdict.position}: {verdict.problem}" if verdict.position else verdict.problem
        checkpoints = ForgeCheckpoints(state.log, public_key(home))
        for listing in listings:
            for pull in listing.pull_requests:
                _compare(state, installation, checkpoints, with_log_key(state, pull), wanted, result)
    result.missing.sort(key=lambda each: each.merged_at)
    result.ok = not (result.missing or result.damage) and all(each.state == "restored" for each in result.checkpoints)
    return result


def _compare(
    state: Snapshot,
    installation: Installation,
    checkpoints: ForgeCheckpoints,
    pull: ListedPullRequest,
    wanted: ChangeFilter,
    result: Reconciliation,
) -> None:
    work = work_of(state, pull, installation.listens)
    is_bots = pull.by_bot or pull.pushed_by_bot or work
    if is_bots and pull.merged_at and _is_wanted(state, wanted, pull.thread, at := instant(pull.merged_at)):
        result.merges += 1
        if not has_merge(state, pull):
            tickets = [link.ticket for link in work]
            result.missing.append(MissingMerge(pull.thread, pull.url, at, pull.merge_commit, tickets))
    if pull.by_bot:
        written = None if result.damage else checkpoint_written(state, work)
        for found, message in checkpoints.check(pull.checkpoints, written):
            if found == "ok":
                result.matching_checkpoints += 1
            else:
                result.checkpoints.append(CheckpointFinding(pull.thread, pull.url, found, message))


def _is_wanted(state: Snapshot, wanted: ChangeFilter, thread: str, at: Instant) -> bool:
    since, until = wanted.span
    in_place = is_in_place(state, wanted.place, thread.rpartition("#")[0])
    return in_place and (since is None or at >= since) and (until is None or at < until)


async def _ask_forges(installation: Installation, worked_in: Sequence[str]) -> Sequence[PullRequestList]:
    sources = installation.config.sources
    if not (forges := [name for name, settings in sources.items() if settings.hosts_repositories]):
        raise Refused("there is no forge to ask: mandated.toml has no Source that hosts repositories")
    workplaces = [place for place in map(installation.workplace, sources) if place]
    listings: list[PullRequestList] = []
    try:
        for name in forges:
            try:
                if (watch := installation.sources[name].watch) is None:
                    raise SourceError("it has no credentials; `mandated doctor` says more")
                more, former = (
                    [place for place in some if source_of(place) == name] for some in (workplaces, worked_in)
                )
                listings += await watch.list_all(more, former)
            except (SourceError, Later) as error:
                cause = f"its rate limit is reached; {error}" if isinstance(error, Later) else str(error)
                raise NotReady(f"{name} could not be asked, so merges may be missing: {cause}") from None
    finally:
        await installation.aclose()
    return listings
