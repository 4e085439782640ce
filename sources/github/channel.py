"""Posts comments and review replies, and resolves review threads."""

import time
from collections.abc import Mapping, Sequence
from typing import Final

import anyio
import anyio.to_thread

from sources.github.client import Client, Endpoints
from sources.github.defusing import defuse, marker
from sources.github.payloads import Comment, Connection, GraphQLObject, Identified
from sources.github.refusals import GitHubRefusal, ignore_refusal
from sources.github.threads import ThreadKey, parse_thread
from sources.port import Channel, Outgoing, Undeliverable

_REVIEW_THREADS: Final = """
query ReviewThreads($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 100, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes { id isResolved comments(first: 1) { nodes { fullDatabaseId } } }
      }
    }
  }
}"""
_RESOLVE: Final = """
mutation Resolve($id: ID!) {
  resolveReviewThread(input: {threadId: $id}) { thread { id } }
}"""


class _FirstComment(GraphQLObject, frozen=True):
    full_database_id: str | int | None


class _ReviewThread(GraphQLObject, frozen=True):
    id: str
    is_resolved: bool
    comments: Connection[_FirstComment]


class _PullRequest(GraphQLObject, frozen=True):
    review_threads: Connection[_ReviewThread]


class _Repository(GraphQLObject, frozen=True):
    pull_request: _PullRequest | None


class _Data(GraphQLObject, frozen=True):
    repository: _Repository | None


class GitHubChannel(Channel):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._started = time.monotonic()

    async def send(self, replies: Sequence[Outgoing]) -> None:
        for reply in replies:
            thread = parse_thread(reply.thread)
            try:
                await self._post_once(thread, reply)
            except GitHubRefusal as refusal:
                api = self._client.endpoints(thread.repository)
                # A transferred issue redirects, but its comments are not found.
                if refusal.status != 404 or (moved := await api.current_name(thread)) == thread:
                    raise
                await self._post_once(moved, reply)

    async def resolve(self, thread: str, facts: Mapping[str, str]) -> None:
        if first_comment := facts.get("review_thread"):
            try:
                await self._resolve(parse_thread(thread), first_comment)
            except GitHubRefusal as refusal:
                if refusal.status in (403, 404, 410, 422, 451):
                    raise Undeliverable(str(refusal)) from None
                raise

    async def _resolve(self, pull: ThreadKey, first_comment: str) -> None:
        # Only the REST API is documented to follow a repository's rename.
        name = (await self._client.endpoints(pull.repository).repository()).full_name
        api = self._client.endpoints(name)
        variables: dict[str, object] = dict(zip(("owner", "name"), name.split("/"), strict=True), number=pull.number)
        while True:
            answer = await api.graphql(_REVIEW_THREADS, variables, _Data)
            if not (answer.repository and answer.repository.pull_request):
                raise Undeliverable(f"GitHub no longer has {pull}")
            page = answer.repository.pull_request.review_threads
            for found in filter(None, page.nodes):
                if any(comment and str(comment.full_database_id) == first_comment for comment in found.comments.nodes):
                    if not found.is_resolved:
                        await api.graphql(_RESOLVE, {"id": found.id}, GraphQLObject)
                    return
            if not page.page_info.has_next_page:
                return
            variables["after"] = page.page_info.end_cursor

    async def _post_once(self, thread: ThreadKey, reply: Outgoing) -> None:
        api = self._client.endpoints(thread.repository)
        if reply.maybe_sent and await self._was_posted(api, thread, reply):
            return
        comment = {"body": f"{marker(reply.key)}\n\n{await anyio.to_thread.run_sync(defuse, reply.text)}"}
        if first_comment := reply.in_reply_to.get("review_thread"):
            # If the review thread was deleted, the conversation gets the reply.
            with ignore_refusal(404, 422):
                await api.write("POST", f"/pulls/{thread.number}/comments/{first_comment}/replies", comment, Identified)
                return
        await api.write("POST", _comments_path(thread), comment, Identified)

    async def _was_posted(self, api: Endpoints, thread: ThreadKey, reply: Outgoing) -> bool:
        """GitHub has no idempotency key, so each comment begins with a marker to look for."""
        # GitHub may need ten seconds to finish a request that a process sent just before it died.
        wait_seconds = min(10, 10 * self._client.settings.write_seconds)
        await anyio.sleep(max(0, self._started + wait_seconds - time.monotonic()))
        comments = await api.all(_comments_path(thread), list[Comment])
        if thread.number and "review_thread" in reply.in_reply_to:
            comments += await api.review_comments(thread.number)
        return any(
            self._client.settings.is_bot(comment.user.login) and (comment.body or "").startswith(marker(reply.key))
            for comment in comments
            if comment.user
        )


def _comments_path(thread: ThreadKey) -> str:
    return f"/commits/{thread.commit}/comments" if thread.commit else f"/issues/{thread.number}/comments"
