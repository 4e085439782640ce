"""Gitea's requests for a merged head, a reviewer's access, and who pushed to a pull request."""

from collections.abc import Sequence

from sources.forge.client import Endpoints
from sources.forge.payloads import CommitRef, Issue, Payload, Review, User
from sources.forge.refusals import ignore_refusal
from sources.gitea import timeline


class _Parents(Payload, frozen=True):
    parents: tuple[CommitRef, ...] = ()


async def merged_head(api: Endpoints, pull: Issue, commits: Sequence[str]) -> str | None:
    """After the merge, `head` goes on following the branch, while the list of commits stays as it was."""
    tip = pull.head.sha if pull.head else None
    if not commits or tip == commits[-1]:
        return tip
    # The list is updated a moment after each push, and a quick merge can come in between.
    with ignore_refusal(404, 422):
        url = api.url(f"/git/commits/{pull.merge_commit_sha}", stat="false", verification="false", files="false")
        parents = (await api.page(url, _Parents)).content.parents
        if tip and tip in (parent.sha for parent in parents[1:]):
            return tip
    return commits[-1]


async def can_write(api: Endpoints, user: User, review: Review) -> bool:
    if (api.name, "permissions") not in api.client.forbidden:
        with ignore_refusal(403, 404):
            return await api.permission(user) in ("write", "admin", "owner")
        api.client.forbidden.add((api.name, "permissions"))
    # Only the repository's admins may ask that. A review is official if its author had the right to approve at the
    # time, and whoever has lost access since can no longer be assigned.
    return review.official and any(each.id == user.id for each in await api.get("/assignees", list[User]))


async def pushed_by_bot(api: Endpoints, pulls: Sequence[Issue]) -> set[int]:
    found = set()
    for pull in pulls:
        pushes = (each for each in await timeline.entries(api, pull.number) if each.type == "pull_push")
        if any(each.user and api.client.settings.is_bot(each.user.login) for each in pushes):
            found.add(pull.number)
    return found
