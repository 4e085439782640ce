"""The checks that a Ticket's commits must pass to be pushed. A Refusal tells the agent how to fix them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from executors.git.mirror import Heads
from executors.git.quarantine import CommitInfo, Quarantine
from executors.port import Blocked, Refusal
from executors.sandbox.standalone.file_names import name_files
from executors.settings import CommitSettings

CI_PATHS: Final = (
    *(".github/workflows", ".github/actions", ".gitea/workflows", ".forgejo/workflows"),
    *("/.gitlab-ci.yml", "/.circleci", "/.buildkite", "/.travis.yml", "/.drone.yml", "/.woodpecker*"),
    *("/azure-pipelines.yml", "/bitbucket-pipelines.yml", "Jenkinsfile", "CODEOWNERS"),
)
MAX_COMMITS: Final = 1_000

# What git drops from both ends of a name or an address.
_TRIMMED: Final = " .,:;\"'\\"


@dataclass(frozen=True)
class CommitChecks:
    settings: CommitSettings
    quarantine: Quarantine
    heads: Heads
    start: str | None
    """The commit that the branch started from, if that is someone else's work and not the base."""

    async def check(self, tip: str) -> list[str]:
        """Return the ids of the branch's own commits, oldest first."""
        if not await self.quarantine.merge_bases(self.heads.base, tip):
            raise Refusal(f"Your branch shares no history with origin/{self.heads.base_name}. Rebase onto it.")
        # Commits that came from a fork are new to the repository too, and its CI would run them once pushed.
        new = await self.quarantine.commits(tip, without=["--branches"])
        if len(new) > MAX_COMMITS:
            raise Refusal(f"Your branch has more than {MAX_COMMITS} new commits. Squash them.")
        await self._check_start(new)
        await self._check_paths(tip, new)
        since_start = await self.quarantine.commits(tip, without=[self.heads.base, *filter(None, [self.start])])
        new_ids = {commit.id for commit in new}
        for commit in since_start:
            if commit.id in new_ids:
                self._check_identity(commit)
        return [commit.id for commit in since_start if is_ours(commit, self.settings)]

    async def _check_start(self, new: Sequence[CommitInfo]) -> None:
        """The agent cannot fix the commits of the fork that it was asked to work on."""
        if self.start and self.start in {commit.id for commit in new}:
            theirs = await self.quarantine.commits(self.start, without=["--branches"])
            if paths := await self._protected_changes(self.start, theirs):
                raise Blocked(
                    f"The pull request that the work started from changes protected paths: {paths}. Its commits are "
                    "not copied into the repository. Merge it first, or ask again without that change."
                )

    async def _check_paths(self, tip: str, new: Sequence[CommitInfo]) -> None:
        if paths := await self._protected_changes(tip, new):
            raise Refusal(
                f"Your branch changes protected paths: {paths}. Rewrite it so that no commit touches them; a later "
                "commit that undoes the change is not enough. If the work needs that change, report blocked and say "
                "what a person has to do."
            )

    async def _protected_changes(self, tip: str, new: Sequence[CommitInfo]) -> str:
        """Names the protected paths that pushing `tip` would change. Empty if there are none."""
        pathspecs = _pathspecs([*(CI_PATHS if self.settings.protect_ci else ()), *self.settings.protected_paths])
        if not pathspecs:
            return ""
        # A merge can take a file from an old commit. The file then changes although no new commit touches it.
        changes = await self.quarantine.net_changes(self.heads.base, tip, pathspecs)
        for accepted in (self.heads.branch, self.start):
            if changes and accepted and not await self.quarantine.commits(accepted, without=["--branches"]):
                changes -= await self.quarantine.net_changes(self.heads.base, accepted, pathspecs)
        changes |= {file for _, file in await self.quarantine.written((commit.id for commit in new), pathspecs)}
        return name_files(sorted({file.path for file in changes} | await self._undone(tip, pathspecs)))

    async def _undone(self, tip: str, pathspecs: Sequence[str]) -> set[str]:
        """The paths that a person changed on the branch, and that a merge has put back as they were."""
        head, undone = self.heads.branch, set[str]()
        if head and head != tip:
            for fork in await self.quarantine.merge_bases(self.heads.base, head):
                theirs = await self.quarantine.differences(fork, head, pathspecs)
                if theirs and await self.quarantine.contains(tip, head):
                    undone |= theirs - await self.quarantine.differences(fork, tip, pathspecs)
        return undone

    def _check_identity(self, commit: CommitInfo) -> None:
        identity = f"{self.settings.author_name} <{self.settings.author_email}>"
        if not is_ours(commit, self.settings):
            raise Refusal(
                f"Commit {commit.id[:12]} must have {identity} as its author and committer. "
                "Amend it with `git commit --amend --reset-author`, leaving the GIT_* variables as they are."
            )
        sign_offs = {_trimmed(line.removesuffix(">").split("<")) for line in commit.sign_offs}
        if self.settings.sign_off and not commit.is_merge and _trimmed(commit.author) not in sign_offs:
            raise Refusal(f"Commit {commit.id[:12]} lacks a sign-off. Amend it with `git commit --amend --signoff`.")


def is_ours(commit: CommitInfo, settings: CommitSettings) -> bool:
    identity = _trimmed((settings.author_name, settings.author_email))
    return _trimmed(commit.author) == _trimmed(commit.committer) == identity


def _trimmed(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(part.strip(_TRIMMED) for part in parts)


def _pathspecs(patterns: Iterable[str]) -> list[str]:
    """As in .gitignore, a pattern without a slash matches at any depth, and a folder covers what is in it."""
    names = (pattern.rstrip("/") for pattern in patterns)
    globs = (name.removeprefix("./").lstrip("/") if "/" in name else f"**/{name}" for name in names)
    return [f":(glob,icase){glob}{below}" for glob in globs for below in ("", "/**")]
