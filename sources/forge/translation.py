"""Translates a forge's objects into Arrivals. Webhooks, polling and history all use it, so their keys agree."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final, Literal, NamedTuple

from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.events import Merge
from eventlog.outside_text.markdown import as_title
from sources.forge.config import ForgeConfig
from sources.forge.mentions import mentions
from sources.forge.payloads import Comment, CommitStatus, Issue, Repository, Review, User, UserText
from sources.forge.review_comments import commented_code
from sources.forge.threads import ThreadKey
from sources.watch_port import STATUS_NAME

Handover = Literal["assigned", "labeled"]
"""A request that is made by assigning an issue to the bot, or by adding the configured label."""

_FAILED_STATES: Final = ("failure", "error")
_MENTION: Final = "-mention"
_SAME_HANDOVER_SECONDS: Final = 30


class FailedCheck(NamedTuple):
    key: str
    name: str
    sender: str
    outcome: str
    url: str | None
    at: datetime | None

    @classmethod
    def of(cls, status: CommitStatus) -> "FailedCheck | None":
        key = status.key or f"status-{status.id}"
        failed = cls(key, status.context, "status", status.state, status.target_url or None, status.updated_at)
        # The agent can do nothing about our own status, whoever posted it.
        return failed if status.state in _FAILED_STATES and status.context.lower() != STATUS_NAME else None


@dataclass(frozen=True)
class Translator:
    """Translates the objects of one repository. A method returns None for an object that should be ignored."""

    source: str
    settings: ForgeConfig
    repository: Repository

    def is_our_bot(self, user: User | None) -> bool:
        return user is not None and self.settings.is_bot(user.login)

    def is_our_label(self, name: str) -> bool:
        return self.settings.label is not None and name.lower() == self.settings.label.strip().lower()

    def is_handed_over(self, issue: Issue) -> dict[Handover, bool]:
        return {
            "assigned": any(map(self.is_our_bot, issue.assignees or ())),
            "labeled": any(map(self.is_our_label, issue.label_names)),
        }

    def message(self, issue: Issue, written: UserText) -> Arrival | None:
        """The opening post of `issue`, or a comment or review on it."""
        if self.is_our_bot(written.user):
            return None
        body = written.body or ""
        match written:
            case Comment(path=None):
                # Only these ids follow the order of posting. A review or an inline comment gets its id as a draft.
                draft = replace(self._draft(issue, written, f"comment-{written.id}", body), sequence=written.id)
            case Comment():
                text = _paragraphs(body, commented_code(written))
                draft = self._draft(issue, written, written.key or f"review-comment-{written.id}", text)
                facts = {"review_thread": str(written.in_reply_to_id or written.id)}
                draft = replace(draft, settle=self.settings.settle_seconds, facts=facts)
            case Review():
                verdict = written.state.lower()
                # An approval without text asks for nothing, and a lone inline comment always comes with an empty
                # review.
                if verdict == "pending" or not (body.strip() or verdict == "changes_requested"):
                    return None
                text = _paragraphs(body, f"(Review: {verdict.replace('_', ' ')})")
                name = f"{self.repository.id}-{issue.number}-{written.key}" if written.key else written.id
                draft = self._draft(issue, written, f"review-{name}", text)
                draft = replace(draft, settle=self.settings.settle_seconds)
            case _:
                draft = replace(self._post(issue, "opened"), sequence=0)
        if not draft.opening:
            draft = replace(draft, opening_post=self.opening_post(issue))
        if mentions(self.settings.login, body, issue.title if draft.opening else ""):
            # With the mention in the key, an edit that adds it is a new Trigger and any other edit is a duplicate.
            draft = replace(draft, key=draft.key + _MENTION, addressed="mention", only_if_watched=False)
        else:
            draft = replace(draft, same_as={draft.key + _MENTION: None})
        return with_sender(draft, written.user)

    def opening_post(self, issue: Issue) -> Arrival | None:
        """The title and body of `issue`, as context for a message. It is not itself a request."""
        return None if self.is_our_bot(issue.user) else with_sender(self._post(issue, "opened"), issue.user)

    def handover(
        self,
        issue: Issue,
        how: Handover,
        by: User | None,
        at: datetime | None,
        seen_in: Literal["hook", "event"],
        previous: datetime | None = None,
    ) -> Arrival | None:
        """The issue was assigned to the bot, or given the label. `previous` is when that last happened before.

        A webhook has no id for this, so the key holds the time. A webhook's time is the issue's last change, which can
        differ a little from the event's, so `same_as` lists the keys that the other copy may have.
        """
        if by is None or not by.is_real_account or self.is_our_bot(by):
            return None
        post = self._post(issue, how)
        stem, same_as = f"{post.key}-by-{by.id}", dict[str, datetime | None]()
        if at:
            other, second = "event" if seen_in == "hook" else "hook", int(at.timestamp())
            first = max(
                second - _SAME_HANDOVER_SECONDS, (second + int(previous.timestamp())) // 2 + 1 if previous else 0
            )
            same_as = {f"{stem}-{other}-{t}{_MENTION}": None for t in range(first, second + _SAME_HANDOVER_SECONDS)}
            # The key that release 0.1 stored. Only its time tells whether it is this request.
            same_as[stem + _MENTION] = datetime.fromtimestamp(second - 1 if seen_in == "hook" else first, UTC)
            stem += f"-{seen_in}-{second}"
        request = replace(
            post,
            key=stem + _MENTION,
            same_as=same_as,
            addressed="mention",
            only_if_watched=False,
            sent_at=at,
            facts={"request": how},
            opening_post=self.opening_post(issue),
        )
        return with_sender(request, by)

    def fork_facts(self, pull: Issue) -> dict[str, str]:
        """The commit and base branch that a request made now refers to, if `pull` is open and from a fork."""
        if pull.state == "open" and pull.head and pull.base and not pull.head.is_in(self.repository):
            return {"head": pull.head.sha, "base": pull.base.ref}
        return {}

    def with_fork_facts(self, arrival: Arrival, pull: Issue) -> Arrival:
        seen = self.fork_facts(pull)
        return replace(arrival, facts=seen | arrival.facts) if seen else arrival

    def closing(self, issue: Issue, by: User | None, merge: Merge | None = None) -> Arrival:
        merge = (merge or merge_of(issue, self.repository)) if issue.is_merged else None
        noun = "pull request" if issue.is_pull_request else "issue"
        notice: Literal["merged", "closed"] = "merged" if issue.is_merged else "closed"
        # What is closed can be reopened and closed again.
        suffix = f"-{issue.closed_at.timestamp():.0f}" if issue.closed_at and not issue.is_merged else ""
        closing = replace(
            self._post(issue, notice),
            text=f"The {noun} was {notice}.",
            notice=notice,
            opening=False,
            only_if_watched=True,
            sent_at=issue.merged_at or issue.closed_at,
            merge=merge,
            facts=_merge_facts(merge) if merge else {},
        )
        return with_sender(replace(closing, key=closing.key + suffix), issue.merged_by or by)

    def recalls(self, message: Arrival, by: User | None, *, edited: bool) -> list[Arrival]:
        """Notices that a message was deleted. An edited one may be in the log both with and without the mention."""
        plain = message.key.removesuffix(_MENTION)
        notices = [
            Arrival(
                key=f"{target}-deleted",
                thread=message.thread,
                scope=message.scope,
                text="A message was deleted.",
                notice="recalled",
                target=target,
                public=message.public,
                place_id=message.place_id,
                only_if_watched=True,
            )
            for target in ((plain, plain + _MENTION) if edited else (message.key,))
        ]
        return [with_sender(notice, by) for notice in notices]

    def failure(self, check: FailedCheck, commit: str, number: int | None) -> Arrival:
        """A failed check on the pull request `number` or, if that is None, on the default branch."""
        key, name, sender, outcome, url, at = check
        return Arrival(
            key=f"{self.source}:{key}" + (f"-on-{number}" if number else ""),
            thread=str(ThreadKey(self.source, self.repository.full_name, number, None if number else commit)),
            scope="ci",
            text=f'The check "{name}" failed on commit {commit[:12]} ({outcome}).',
            sender=sender,
            sender_kind="ci",
            sent_at=at,
            url=url,
            public=self.repository.is_public,
            place_id=str(self.repository.id),
            only_if_watched=number is not None or "ci" not in self.settings.listen,
            settle=self.settings.settle_seconds,
            facts={"commit": commit},
        )

    def _draft(self, issue: Issue, written: UserText, key: str, text: str, scope: str = "comments") -> Arrival:
        return Arrival(
            key=f"{self.source}:{key}",
            thread=str(ThreadKey(self.source, self.repository.full_name, issue.number)),
            scope=scope,
            text=text,
            sent_at=written.submitted_at if isinstance(written, Review) else written.created_at,
            url=written.html_url,
            labels=issue.label_names,
            may_be_bot=not self.settings.marks_bots,
            public=self.repository.is_public,
            place_id=str(self.repository.id),
            only_if_watched=scope not in self.settings.listen,
        )

    def _post(self, issue: Issue, action: str) -> Arrival:
        # A pull request has one id as an issue and another as a pull request, so its number names it.
        key = f"{action}-{self.repository.id}-{issue.number}"
        scope = "pull_requests" if issue.is_pull_request else "issues"
        text = _paragraphs(as_title(issue.title), issue.body or "")
        return replace(self._draft(issue, issue, key, text, scope), opening=True)


def moved(
    old: ThreadKey, here: Repository, new: ThreadKey, there: Repository, by: User | None, moves: int = 0
) -> Arrival:
    """`moves` says how often the Thread has moved before."""
    key = f"{old.source}:moved-" + "-to-".join(f"{end.repository}-{end.number or end.commit}" for end in (old, new))
    if here.id == there.id:
        # Another repository can be renamed in the same way, and so can this one again.
        key += f"-{here.id}-{moves}"
    notice = Arrival(
        key=key,
        thread=str(old),
        place_id=str(here.id),
        scope="issues",
        text=f"This Thread is now {new}.",
        notice="moved",
        target=str(new),
        target_place_id=str(there.id),
        public=here.is_public or there.is_public,
        only_if_watched=True,
    )
    return with_sender(notice, by)


def mark_as_fork(failure: Arrival) -> Arrival:
    return replace(failure, facts={**failure.facts, "fork": "true"})


def without_sender(arrival: Arrival) -> Arrival:
    """The same text without a sender, so that it carries nobody's authority."""
    key = arrival.key.removesuffix(_MENTION)
    same_as = arrival.same_as if key == arrival.key else {**arrival.same_as, arrival.key: None}
    return replace(arrival, key=key, same_as=same_as, sender=None, sender_id=None, addressed=None)


def with_sender(arrival: Arrival, user: User | None) -> Arrival:
    if user is None or not user.is_real_account:
        return without_sender(arrival)
    return replace(
        arrival,
        sender=user.name,
        sender_id=None if user.id is None else str(user.id),
        sender_kind="bot" if user.is_bot else "person",
    )


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text.strip())


def merge_of(pull: Issue, repository: Repository) -> Merge:
    """What the pull request itself says about its merge."""
    return Merge(
        by=pull.merged_by.name if pull.merged_by else None,
        commit=pull.merge_commit_sha,
        head=pull.head.sha if pull.head else None,
        branch=pull.branch_in(repository),
        base=pull.base.ref if pull.base else None,
    )


def _merge_facts(merge: Merge) -> dict[str, str]:
    """Readers of the log have these from release 0.1 on."""
    latest = {review.by: review for review in merge.reviews or ()}
    approvers = ",".join(by for by, review in latest.items() if not review.against)
    facts = {"merge_commit": merge.commit, "merged_by": merge.by, "approved_by": approvers}
    return {name: value for name, value in facts.items() if value}
