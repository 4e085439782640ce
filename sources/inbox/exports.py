"""Takes what was saved from GitHub into an inbox, so that no GitHub Source is needed to try a rule on it."""

from collections.abc import Sequence

from eventlog.arrivals import Arrival
from eventlog.outside_text.markdown import as_title
from sources.forge.exports import ExportedMessage, read_export
from sources.forge.payloads import Comment, Review
from sources.inbox.lines import read_fields


def read_github(source: str, record: bytes) -> Sequence[Arrival] | None:
    """None if the record is not GitHub's."""
    messages = read_export(record, lambda _: True)
    if messages is None:
        return None
    return [_arrival(source, each) for each in messages if each.written is each.issue or each.written.body]


def _arrival(source: str, message: ExportedMessage) -> Arrival:
    repository, issue, written, _ = message
    id = thread = f"{repository}#{issue.number}" if repository else str(issue.number)
    title, at = as_title(issue.title), written.created_at
    if not repository and at:
        # The number alone would make it a duplicate of another repository's issue.
        id = f"{id}@{at.timestamp():.0f}"
    if isinstance(written, Comment):
        id, title = f"{'review-' * bool(written.path)}comment-{written.id}", ""
    elif isinstance(written, Review):
        id, title, at = f"review-{written.id}", "", written.submitted_at
    user = written.user if written.user and written.user.is_real_account else None
    fields = {
        "id": id,
        "thread": thread,
        "sender": user.name if user else "ghost",
        "sender_id": user and user.id,
        "sender_kind": "bot" if user and user.is_bot else "person",
        "text": "\n\n".join(text for text in (title, written.body or "") if text.strip()),
        "at": at and at.isoformat(),
        "url": written.html_url,
        "labels": [name for name in issue.label_names if name],
        "place": repository or None,
        "public": True,
    }
    return read_fields(source, fields)
