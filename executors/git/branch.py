"""What people have done to a Ticket's branch and to its base, since the host last looked."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from executors.git.mirror import Heads, Mirror, start_ref
from executors.git.quarantine import Quarantine
from executors.git.scratch import remote_has
from executors.port import Blocked, ExecutorError, Refusal, Repository
from executors.sandbox.processes import TooMuchOutput
from executors.sandbox.workspace import Checkout, SignedCommits, StartedPush, Workspace
from executors.settings import CommitSettings


class Upstream(msgspec.Struct, frozen=True, kw_only=True):
    """What a clone has to follow. The service works it out, even for a clone on a worker."""

    heads: Heads
    start: str
    """The ref at which a clone that lacks the branch creates it."""
    required: str | None
    """The newest commit on the remote branch that the host may not replace."""
    removed: tuple[str, ...]
    """The commits that the remote branch had, and no longer has."""
    old_bases: tuple[str, ...]
    may_rebase: bool
    """The branch has no commits but the agent's, so it can be moved to another base."""
    signed: SignedCommits | None
    earlier: tuple[str, ...] = ()
    """If the Ticket has just changed branches, the earlier one's name and then the commits that stay behind."""


@dataclass
class Branch:
    """The remote branch as of the last fetch, and the host's record of its past."""

    workspace: Workspace
    repository: Repository
    quarantine: Quarantine
    heads: Heads
    checkout: Checkout
    _current: list[str] = field(default_factory=list, init=False)

    async def observe(self, settings: CommitSettings, environ: Mapping[str, str]) -> None:
        """Add what the fetch brought to the record. Raises Blocked if the branch cannot be used, or ExecutorError."""
        if started := self.checkout.started:
            await self._end_interrupted_push(started, environ)
        heads, checkout, name = self.heads, self.checkout, self.repository.branch
        if self.repository.borrowed and not heads.branch:
            raise Blocked(f"The branch {name} no longer exists. Restore it.")
        if checkout.base not in (None, heads.base) and not await self.quarantine.contains(heads.base, checkout.base):
            checkout = replace(checkout, old_bases=_joined(checkout.old_bases, [checkout.base]))
        if checkout.start and not (self.repository.start or self.repository.borrowed):
            # The fork's pull request was merged. If it was squashed, its commits are not in the base.
            checkout = replace(checkout, start=None, old_bases=_joined(checkout.old_bases, [checkout.start]))
        commits = await self.quarantine.commits(heads.branch, without=self._bases(checkout)) if heads.branch else []
        is_new = not (self.repository.borrowed or self.repository.published or checkout.pushed or checkout.seen)
        if is_new and commits and all(commit.author[1] != settings.author_email for commit in commits):
            raise Blocked(f"The branch {name} already exists, with someone else's work. Rename or delete it.")
        # The log knows the last push even if this home has no record of it.
        seen = checkout.seen or tuple(filter(None, [self.repository.published]))
        self._current = [commit.id for commit in commits]
        self._save(replace(checkout, base=heads.base, seen=_joined(seen, self._current)))

    async def _end_interrupted_push(self, push: StartedPush, environ: Mapping[str, str]) -> None:
        # Someone may have removed the commit since. The remote then still has it, though on no branch.
        is_stored = push.tip == self.heads.branch or await remote_has(self.repository, push.tip, environ)
        # But a remote stores the commits before it moves the branch, and a push can be cut off in between.
        is_unclear = is_stored and self.heads.branch == push.replacing and not self.repository.closed
        self.end_push(arrived=is_stored and not is_unclear)
        if is_unclear:
            raise Blocked(
                f"A push to {self.repository.branch} was interrupted. It did not finish, or someone has undone it "
                "since. If the work continues, its commits are pushed again. If they must stay gone, stop the Ticket."
            )

    @property
    def theirs(self) -> list[str]:
        """The commits on the remote branch that the host may not replace, oldest first."""
        own = set(() if self.repository.borrowed else self.checkout.pushed)
        return [commit for commit in self._current if commit not in own]

    @property
    def removed(self) -> set[str]:
        return set(self.checkout.seen) - set(self._current)

    async def may_rebase(self) -> bool:
        if self.repository.borrowed or self.theirs:
            return False
        start = self.checkout.start
        return not (start and await self.quarantine.ids(start, without=self._bases(self.checkout)))

    async def additions(self, tip: str) -> list[str] | None:
        """The commits that pushing `tip` would add, or None if no push is needed. Raises Refusal if it undoes work."""
        heads, name = self.heads, self.repository.branch
        if tip == heads.branch:
            return None
        added = await self.quarantine.ids(tip, without=[heads.base, heads.branch])
        if self.removed.intersection(added) or (added and await self._lost_commits_since_turn_began()):
            if not heads.branch:
                raise Blocked(f"Someone deleted the branch {name}, and pushing would bring its commits back.")
            raise Refusal(
                f"Someone removed commits from origin/{name}, and they must stay gone. The host takes them off your "
                "branch, but not copies that you amended or rebased. Check the result, then report again."
            )
        replaced = await self.quarantine.ids(heads.branch, without=[tip]) if heads.branch else []
        if not (replaced and self.repository.borrowed) and set(self.theirs).isdisjoint(replaced):
            return added
        if not added:
            return None
        raise Refusal(
            f"origin/{name} has commits that your branch lacked, and that the host may not replace. "
            "The host has updated your clone, as its note says. Check the result, then report again."
        )

    async def _lost_commits_since_turn_began(self) -> bool:
        """The agent may have amended such a commit, and then its id no longer gives it away."""
        lost = self.removed.difference(self.checkout.removed_before_turn)
        newest = next((commit for commit in reversed(self.checkout.seen) if commit in lost), None)
        return bool(newest and await self.quarantine.ids(newest, without=self._bases(self.checkout)))

    def record_turn(self) -> None:
        self._save(replace(self.checkout, removed_before_turn=tuple(sorted(self.removed))))

    async def check_base(self, tip: str) -> str | None:
        """Refuse commits of an earlier base. If other people's work is built on them, return a warning instead."""
        heads, old = self.heads, self.checkout.old_bases
        if not old:
            return None
        carried = set(await self.quarantine.ids(tip, without=[heads.base]))
        carried -= set(await self.quarantine.ids(tip, without=[heads.base, *old]))
        if not carried:
            return None
        kept = [] if await self.may_rebase() else [heads.branch, self.checkout.start]
        if carried.intersection(await self.quarantine.ids(tip, without=[heads.base, *kept])):
            raise Refusal(
                f"Your branch has commits of an earlier base that {heads.base_name} does not have. They must not be "
                "published with your work. Follow the host's note on your clone, then report again."
            )
        if self.repository.borrowed:
            return None
        return (
            f"The branch also has commits of an earlier base that {heads.base_name} does not have. It was not "
            "rebased, because that would rewrite other people's commits. Rebase it before you merge."
        )

    async def begin_push(self, tip: str, additions: Sequence[str]) -> None:
        """Call it before a push, so that the host recognizes its own commits even after a crash."""
        # What the agent itself replaces does not count as removed.
        seen = _joined(sorted(self.removed), await self.quarantine.ids(tip, without=self._bases(self.checkout)))
        pushed = _joined(self.checkout.pushed, additions)
        self._save(replace(self.checkout, pushed=pushed, started=StartedPush(tip, seen, self.heads.branch)))

    def end_push(self, *, arrived: bool) -> None:
        checkout = self.checkout
        seen = checkout.started.seen if arrived and checkout.started else checkout.seen
        self._save(replace(checkout, seen=seen, started=None))

    def _bases(self, checkout: Checkout) -> list[str]:
        return [self.heads.base, *checkout.old_bases]

    def _save(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self.workspace.checkout.write(checkout)


async def read_upstream(
    workspace: Workspace, mirror: Mirror, repository: Repository, settings: CommitSettings
) -> Upstream:
    """Fetch before a turn. Raises Blocked or ExecutorError."""
    require_same_repository(checkout := workspace.checkout.read(), repository)
    heads = await mirror.refresh(repository)
    require_same_format(checkout, heads)
    fork, signed = start_ref(workspace.root.name), workspace.signed.read()
    earlier = _left_behind(checkout, signed) if checkout and checkout.branch != repository.branch else ()
    if checkout is None or checkout.branch != repository.branch:
        start = heads.branch if repository.borrowed else None
        if repository.start and not heads.branch:
            start = await mirror.fetch_start(repository, fork)
        checkout = Checkout(branch=repository.branch, start=start)
    checkout = replace(checkout, place=repository.place, repository_id=repository.id)
    with closing(Quarantine(workspace.quarantine, mirror.folder, mirror.environ)) as quarantine:
        branch = Branch(workspace, repository, quarantine, heads, checkout)
        try:
            await branch.observe(settings, mirror.environ)
            branch.record_turn()
            may_rebase = await branch.may_rebase()
        except Blocked:
            raise
        except (Refusal, TooMuchOutput) as error:
            raise ExecutorError(f"could not read the history of {repository.branch}: {error}") from None
    name = repository.branch if heads.branch else heads.base_name
    return Upstream(
        heads=heads,
        start=fork if branch.checkout.start and not (heads.branch or branch.removed) else f"refs/heads/{name}",
        required=heads.branch if repository.borrowed else next(reversed(branch.theirs), None),
        removed=tuple(sorted(branch.removed)),
        old_bases=branch.checkout.old_bases,
        may_rebase=may_rebase,
        signed=signed,
        earlier=earlier,
    )


def require_same_repository(checkout: Checkout | None, repository: Repository) -> None:
    """Raises Blocked. Only a change of the configuration may send a Ticket's work to another repository."""
    if checkout and checkout.place and checkout.place == repository.place and checkout.repository_id != repository.id:
        raise Blocked(
            f"{checkout.place} is now another repository than the one that this Ticket worked in. If that one was "
            "renamed, give its new name as `repository` in the configuration. Otherwise stop this Ticket and ask again."
        )


def require_same_format(checkout: Checkout | None, heads: Heads) -> None:
    """Raises Blocked. git cannot move commits between a repository with SHA-1 ids and one with SHA-256 ids."""
    if checkout and checkout.base and len(checkout.base) != len(heads.base):
        raise Blocked(
            "The repository was replaced by one with another kind of commit ids (SHA-1 or SHA-256), which cannot take "
            "this Ticket's commits. Put the old one back, or stop this Ticket and ask again."
        )


def _left_behind(checkout: Checkout, signed: SignedCommits | None) -> tuple[str, ...]:
    """The branch's name, and all that is not the agent's unpublished work."""
    # Release 0.1 recorded only `pushed`, and no base.
    published = checkout.seen if checkout.base else checkout.pushed
    unsigned = signed.unsigned_tip if signed and signed.tip in published else None
    return _joined([checkout.branch], [*published, *checkout.old_bases, checkout.base, checkout.start, unsigned])


def _joined(old: Sequence[str], new: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *filter(None, new)]))
