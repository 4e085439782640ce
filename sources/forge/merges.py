"""Reads the facts of a merge, and the reviews that count for a pull request."""

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import Arrival
from sources.forge.client import Endpoints
from sources.forge.payloads import Issue, Review, User
from sources.forge.refusals import ignore_refusal
from sources.forge.translation import Translator, merge_of


async def merge_notice(api: Endpoints, translator: Translator, pull: Issue, by: User | None) -> Arrival:
    """A part that the forge no longer has stays unknown, since the merge must be recorded all the same."""
    merge = merge_of(pull, translator.repository)
    with ignore_refusal(404, 410, 422):
        commits = [each.sha for each in await api.commits(pull)]
        head = await api.merged_head(pull, commits)
        merge = replace(merge, head=head, commits=tuple(dict.fromkeys(filter(None, (*commits, head)))))
    with ignore_refusal(404, 410, 422):
        merge = replace(merge, reviews=await read_reviews(api, pull))
    return translator.closing(pull, by, merge)


async def read_reviews(api: Endpoints, pull: Issue, only_of: str | None = None) -> tuple[events.Review, ...]:
    """The verdicts from before any merge. With `only_of`, only approvals of that commit get `can_write`."""
    found: list[tuple[Review, events.Review]] = []
    for each in await api.verdicts(pull.number):
        is_late = each.submitted_at and pull.merged_at and each.submitted_at > pull.merged_at
        if not is_late and (verdict := _verdict(api, each)):
            found.append((each, verdict))
    latest = {verdict.by: (each, verdict) for each, verdict in found}
    approvers = {verdict.by for _, verdict in found if not verdict.against and only_of in (None, verdict.commit)}
    to_ask = [
        each for by, (each, verdict) in latest.items() if by in approvers and not (verdict.against or verdict.bot)
    ]
    writers = {each.user.name for each in to_ask if each.user and await api.can_write(each.user, each)}
    return tuple(replace(verdict, can_write=verdict.by in writers and not verdict.bot) for _, verdict in found)


def _verdict(api: Endpoints, review: Review) -> events.Review | None:
    if (user := review.user) is None or not user.is_real_account:
        return None
    approval = events.Review(
        by=user.name,
        by_id=None if user.id is None else str(user.id),
        commit=review.commit_id or None,
        bot=user.is_bot or api.client.settings.is_bot(user.login),
    )
    match review.state.lower():
        case "approved":
            return approval
        case "changes_requested":
            return replace(approval, against="changes_requested")
        case "dismissed":
            return replace(approval, against="dismissed")
    return None
