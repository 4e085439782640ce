"""Who edited a text and when, and what it said before. Only GraphQL has this: REST always names the author."""

from collections.abc import Sequence
from typing import Final

import msgspec

from sources.forge.client import Endpoints
from sources.forge.edits import FROM_THE_START, LOST, Versions, renames
from sources.forge.payloads import Edit, IssueEvent, Time, User, UserText
from sources.forge.refusals import ignore_refusal
from sources.github.graphql import Connection, GraphQLObject, graphql

_BATCH: Final = 100
_MAX_CACHED_TEXTS: Final = 50_000
_QUERY: Final = """
query Edits($ids: [ID!]!) {
  nodes(ids: $ids) {
    id
    ... on Comment {
      lastEditedAt
      editor { login __typename }
      userContentEdits(first: %d) {
        pageInfo { hasNextPage }
        nodes { editedAt editor { login __typename } %s }
      }
    }
  }
}"""
_EDITORS: Final = _QUERY % (100, "")
_BODIES: Final = _QUERY % (20, "diff deletedAt")


class _Editor(User, frozen=True):
    type: str = msgspec.field(name="__typename", default="User")


class _Revision(GraphQLObject, frozen=True):
    edited_at: Time
    editor: _Editor | None = None
    diff: str | None = None
    """Despite its name, the whole text after the edit."""
    deleted_at: Time | None = None


class _EditedText(GraphQLObject, frozen=True):
    id: str
    last_edited_at: Time | None = None
    editor: _Editor | None = None
    user_content_edits: Connection[_Revision] | None = None
    """Newest first. Once a text is edited, its first version is among them."""

    def edits(self) -> list[Edit]:
        if self.last_edited_at is None:
            return []
        history = self.user_content_edits or Connection()
        edits = [Edit(self.last_edited_at, self.editor), *(Edit(r.edited_at, r.editor) for r in history.nodes if r)]
        return [*edits, Edit(self.last_edited_at, None)] if history.page_info.has_next_page else edits


class _EditedTexts(GraphQLObject, frozen=True):
    nodes: tuple[_EditedText | None, ...]


async def edits_of(api: Endpoints, texts: Sequence[UserText]) -> dict[str, list[Edit]]:
    """The edits of each text, by node id, where GitHub gives them. Cached for each state of a text."""
    cache = api.client.edits
    states = {text.node_id: hash((text.node_id, text.updated_at, text.body)) for text in texts}
    found = {id: cache[state] for id, state in states.items() if state in cache}
    ids = [id for id in states if id not in found]
    with ignore_refusal(403, 404):
        for start in range(0, len(ids), _BATCH):
            answer = await graphql(api, _EDITORS, {"ids": ids[start : start + _BATCH]}, _EditedTexts)
            if len(cache) > _MAX_CACHED_TEXTS:
                cache.clear()
            for node in answer.nodes:
                if node and node.id in states:
                    found[node.id] = cache[states[node.id]] = node.edits()
    return found


async def versions_of(api: Endpoints, written: UserText, events: Sequence[IssueEvent]) -> Versions | None:
    """None if GitHub does not give the earlier versions."""
    node = None
    with ignore_refusal(403, 404):
        (node,) = (await graphql(api, _BODIES, {"ids": [written.node_id]}, _EditedTexts)).nodes
    if node is None:
        return None
    history, body = node.user_content_edits or Connection(), written.body or ""
    bodies = [(r.edited_at, LOST if r.deleted_at else r.diff or "") for r in reversed(history.nodes) if r]
    if not bodies:
        bodies = [(FROM_THE_START, body)]
    elif history.page_info.has_next_page:
        bodies.insert(0, (FROM_THE_START, LOST))
    # GitHub does not promise that `diff` holds whole texts.
    whole = any(text in (body, LOST) for _, text in bodies)
    return Versions(written, bodies, renames(written, events)) if whole else None
