"""What is said on an issue or pull request, read through the API, and who stands behind each text.

Anyone with write access can edit anyone's text, and the REST API goes on naming the author. Only GraphQL tells.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Final, NamedTuple

import anyio.to_thread
import msgspec
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from sources.github.endpoints import Endpoints
from sources.github.payloads import Comment, Graph, Issue, IssueEvent, PageInfo, Review, Time, User, Written
from sources.github.refusals import unless_refused
from sources.github.translation import Handover, Reader, unsigned

_NODES_AT_ONCE: Final = 100
_EDITS: Final = """
query Edits($ids: [ID!]!) {
  nodes(ids: $ids) {
    id
    ... on Comment {
      lastEditedAt
      editor { login __typename }
      userContentEdits(first: 100) {
        pageInfo { hasNextPage }
        nodes { editedAt editor { login __typename } }
      }
    }
  }
}"""


class Said(NamedTuple):
    arrival: Arrival
    at: datetime
    """When others could first read it."""
    written: Written
    by: User | None
    handover: bool = False
    """`by` did not write the text, but made a request of it as it stood `at` that time."""


class Edit(NamedTuple):
    at: datetime
    by: User | None


class _Editor(Graph, frozen=True):
    login: str
    type: str = msgspec.field(name="__typename", default="User")


class _Revision(Graph, frozen=True):
    edited_at: Time
    editor: _Editor | None = None


class _Revisions(Graph, frozen=True):
    nodes: tuple[_Revision | None, ...] = ()
    page_info: PageInfo | None = None


class _Node(Graph, frozen=True):
    id: str
    last_edited_at: Time | None = None
    editor: _Editor | None = None
    user_content_edits: _Revisions | None = None

    def edits(self) -> list[Edit]:
        if self.last_edited_at is None:
            return []
        history = self.user_content_edits or _Revisions()
        revisions = [(self.last_edited_at, self.editor), *((r.edited_at, r.editor) for r in history.nodes if r)]
        if history.page_info and history.page_info.has_next_page:
            revisions.append((self.last_edited_at, None))
        return [Edit(at, User(login=by.login, type=by.type) if by else None) for at, by in revisions]


class _Nodes(Graph, frozen=True):
    nodes: tuple[_Node | None, ...]


async def messages(api: Endpoints, reader: Reader, issue: Issue, comments: Sequence[Comment]) -> list[Said]:
    """The opening post, these comments, and all reviews with their inline comments, oldest first."""
    texts: list[tuple[Written, datetime | None]] = [(text, text.created_at) for text in (issue, *comments)]
    if issue.is_pull_request and (reviews := await api.reviews(issue.number)):
        texts += [(review, review.submitted_at) for review in reviews]
        # An inline comment dates from its draft but shows with its review. One whose review is not here yet waits.
        submitted: dict[int | None, datetime | None] = {review.id: review.submitted_at for review in reviews}
        texts += [
            (comment, submitted.get(review) if (review := comment.pull_request_review_id) else comment.created_at)
            for comment in await api.review_comments(issue.number)
        ]

    def read() -> list[Said]:
        found = ((reader.message(issue, text), at, text) for text, at in texts)
        return [
            Said(replace(arrival, sent_at=at), at, text, text.user) for arrival, at, text in found if arrival and at
        ]

    # Hostile Markdown can take the parser a second or two.
    return sorted(await anyio.to_thread.run_sync(read), key=lambda said: said.at)


def is_handed_over(reader: Reader, issue: Issue) -> dict[Handover, bool]:
    return {
        "assigned": any(map(reader.is_us, issue.assignees or ())),
        "labeled": any(map(reader.is_our_label, issue.label_names)),
    }


def handovers(reader: Reader, issue: Issue, events: Sequence[IssueEvent]) -> list[Said]:
    """The latest assignment to the bot and the latest adding of the label, where they still stand."""
    latest: dict[Handover, IssueEvent] = {}
    for event in events:
        if event.event == "assigned" and reader.is_us(event.assignee):
            latest["assigned"] = event
        elif event.event == "labeled" and event.label and reader.is_our_label(event.label.name):
            latest["labeled"] = event
    standing = is_handed_over(reader, issue)
    found = []
    for how, event in latest.items():
        # GitHub has been seen to give the assignee in place of whoever assigned.
        by = next((user for user in (event.assigner, event.actor) if user and not reader.is_us(user)), None)
        if standing[how] and (arrival := reader.handover(issue, how, by, event.created_at)):
            found.append(Said(arrival, event.created_at, issue, by, handover=True))
    return found


async def vouch(api: Endpoints, said: Sequence[Said], events: Sequence[IssueEvent]) -> list[Arrival]:
    """Take the sender off each text that someone else has had a hand in, and set `edited_at`.

    The texts and then `events` must have been read before this call, so that no edit can slip in between.
    """
    known = await _edits(api, list(dict.fromkeys(item.written.node_id for item in said)))
    renames = [Edit(event.created_at, event.actor) for event in events if event.event == "renamed"]
    vouched = []
    for item in said:
        edits = known.get(item.written.node_id, _suspected_edits(item, api.client.transport.now))
        edits = [*edits, *renames] if isinstance(item.written, Issue) else edits
        relevant = [edit for edit in edits if edit.at >= item.at] if item.handover else edits
        own = all(_same(edit.by, item.by) for edit in relevant)
        arrival = replace(item.arrival, edited_at=max((edit.at for edit in edits), default=None))
        vouched.append(arrival if own else unsigned(arrival))
    return vouched


async def _edits(api: Endpoints, ids: Sequence[str]) -> Mapping[str, list[Edit]]:
    edits: dict[str, list[Edit]] = {}
    with unless_refused(403, 404):
        for start in range(0, len(ids), _NODES_AT_ONCE):
            answer = await api.client.graphql(api.name, _EDITS, {"ids": ids[start : start + _NODES_AT_ONCE]}, _Nodes)
            edits |= {node.id: node.edits() for node in answer.nodes if node}
    return edits


def _suspected_edits(said: Said, now: datetime) -> list[Edit]:
    """Where GitHub does not say, any later change counts as a stranger's edit. A review shows no time of change."""
    if isinstance(said.written, Review):
        return [Edit(now, None)]
    changed = said.written.updated_at or said.at
    return [Edit(changed, None)] if changed > said.at else []


def _same(editor: User | None, author: User | None) -> bool:
    if editor is None or author is None:
        return False
    return (editor.name.lower(), editor.is_bot) == (author.name.lower(), author.is_bot)
