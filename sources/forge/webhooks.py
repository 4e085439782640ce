"""Checks a webhook's signature, and translates its event."""

import hmac
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Final, TypeVar

import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from eventlog.untrusted import BadInput, parse
from sources.forge.payloads import (
    Body,
    Comment,
    Issue,
    Label,
    Payload,
    Repository,
    Review,
    Sha,
    Time,
    User,
    UserText,
)
from sources.forge.translation import Translator
from sources.port import Unauthorized

E = TypeVar("E", bound="WebhookEvent")

_FORM: Final = "the webhook sends a form; set its content type to application/json"

Actions = Mapping[str, tuple[str | None, ...]]
"""The events that a Source reads, each with the actions that it reads."""


class _Before(Payload, frozen=True):
    text: Body | None = msgspec.field(name="from", default=None)


class EditedFields(Payload, frozen=True):
    body: _Before | None = None
    title: _Before | None = None


class _Action(Payload, frozen=True):
    action: str | None = None


class WebhookEvent(_Action, frozen=True, kw_only=True):
    repository: Repository
    sender: User | None = None
    changes: EditedFields | None = None
    issue: Issue | None = None
    pull_request: Issue | None = None
    comment: Comment | None = None
    review: Review | None = None
    assignee: User | None = None
    label: Label | None = None
    # A `status` event has its subject at the top level.
    id: int = 0
    sha: Sha | None = None
    state: str = ""
    context: str = ""
    target_url: str | None = None
    updated_at: Time | None = None

    @property
    def characters(self) -> int:
        """The length of the Markdown that may be searched for a mention."""
        changes, written = (
            self.changes or EditedFields(),
            self.comment or self.review or self.issue or self.pull_request,
        )
        texts = [written and written.body, *(before and before.text for before in (changes.body, changes.title))]
        return sum(len(text) for text in texts if isinstance(text, str))

    @property
    def name(self) -> str | None:
        """The name of the event that has a payload like this one."""
        subjects = {"issues": self.issue, "pull_request": self.pull_request, "status": self.sha}
        return next((name for name, subject in subjects.items() if subject), None)


def verify(secret: str, headers: Mapping[str, str], body: bytes) -> None:
    if not secret:
        raise Unauthorized("this Source has no webhook secret, so it takes no webhooks")
    expected = "sha256=" + hmac.digest(secret.encode(errors="surrogateescape"), body, "sha256").hex()
    given = headers.get("x-hub-signature-256", "")
    if not given.removeprefix("sha256="):
        raise Unauthorized("the signature in X-Hub-Signature-256 is missing; give the webhook the Source's secret")
    is_form = body.startswith(b"payload=")
    if not (given.isascii() and hmac.compare_digest(given, expected)):
        # Gitea signs only the JSON inside a form.
        cause = _FORM if is_form else "the webhook and the Source must have the same secret"
        raise Unauthorized(f"the signature in X-Hub-Signature-256 is wrong; {cause}")
    if is_form:
        raise BadInput(_FORM)


def decode(name: str, body: bytes, actions: Actions, read: Callable[[bytes], E]) -> E | None:
    """None for an event or action that this Source ignores."""
    try:
        event = read(body)
    except BadInput:
        # An event that we ignore may have any format.
        if _is_read(name, parse(body, _Action).action, actions):
            raise
        return None
    if not _is_read(name, event.action, actions):
        return None
    # The event's name is not signed. Replayed under another name, a comment's edit could pass as its issue's.
    if event.name != name:
        raise BadInput(f"the payload is not that of the event {name!r}")
    return event


def _is_read(name: str, action: str | None, actions: Actions) -> bool:
    if action is None and name in actions and None not in actions[name]:
        raise BadInput(f"the payload of the event {name!r} has no `action`")
    return action in actions.get(name, ())


def conversation_arrivals(event: WebhookEvent, issue: Issue, translator: Translator) -> list[Arrival]:
    if event.action == "deleted":
        written = event.comment or issue
        message, edited = translator.message(issue, written), written.updated_at != written.created_at
        return translator.recalls(message, event.sender, edited=edited) if message else []
    arrival = _conversation(event, issue, translator)
    return [translator.with_fork_facts(arrival, issue)] if arrival else []


def _conversation(event: WebhookEvent, issue: Issue, translator: Translator) -> Arrival | None:
    written = event.comment or event.review or issue
    match event.action:
        case "created" if event.comment and event.comment.path:
            # An inline comment is dated when drafted, but appears when its review is submitted.
            message = translator.message(issue, written)
            return message and replace(message, sent_at=_latest(written.created_at, issue.updated_at))
        case "opened" | "created" | "submitted":
            return translator.message(issue, written)
        case "edited":
            return _added_mention(event, issue, written, translator)
        case "closed":
            return translator.closing(issue, event.sender)
        case "assigned" if translator.is_our_bot(event.assignee):
            return translator.handover(issue, "assigned", event.sender, issue.updated_at, "hook")
        case "labeled" if event.label and translator.is_our_label(event.label.name):
            return translator.handover(issue, "labeled", event.sender, issue.updated_at, "hook")
    return None


def _added_mention(event: WebhookEvent, issue: Issue, written: UserText, translator: Translator) -> Arrival | None:
    """An edit counts only if the author made it, and it adds the mention."""
    author, editor, changes = written.user, event.sender, event.changes
    if not (author and editor and changes) or (editor.id, editor.login) != (author.id, author.login):
        return None
    earlier = replace(written, body=changes.body.text) if changes.body else written
    if isinstance(earlier, Issue):
        earlier = replace(earlier, title=changes.title.text or "") if changes.title else earlier
    before = translator.message(earlier if isinstance(earlier, Issue) else issue, earlier)
    after = translator.message(issue, written)
    if after is None or not after.addressed or (before and before.addressed):
        return None
    # A review has no time of change, but its pull request has.
    return replace(after, sent_at=_latest(after.sent_at, written.updated_at or issue.updated_at), sequence=None)


def _latest(*times: datetime | None) -> datetime | None:
    return max(filter(None, times), default=None)
