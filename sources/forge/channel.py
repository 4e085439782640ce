"""Posts comments and review replies, and resolves review threads."""

import time
from collections.abc import Mapping, Sequence

import anyio

from sources.forge.client import Client, Endpoints
from sources.forge.defusing import defuse, marker
from sources.forge.long_texts import in_thread_if_long
from sources.forge.payloads import Comment, Identified
from sources.forge.refusals import ForgeRefusal, ignore_refusal
from sources.forge.threads import ThreadKey, parse_thread
from sources.port import Channel, Outgoing, Undeliverable


class ForgeChannel(Channel):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._started = time.monotonic()

    async def send(self, replies: Sequence[Outgoing]) -> None:
        for reply in replies:
            thread = parse_thread(reply.thread)
            try:
                await self._post_once(thread, reply)
            except ForgeRefusal as refusal:
                api = self._client.endpoints(thread.repository)
                # A transferred issue redirects, but its comments are not found.
                if refusal.status != 404 or (moved := await api.current_name(thread)) == thread:
                    raise
                await self._post_once(moved, reply)

    async def resolve(self, thread: str, facts: Mapping[str, str]) -> None:
        pull = parse_thread(thread)
        if pull.number and (review_thread := facts.get("review_thread")):
            try:
                await self._client.endpoints(pull.repository).resolve(pull.number, review_thread)
            except ForgeRefusal as refusal:
                if refusal.status in (403, 404, 410, 422, 451):
                    raise Undeliverable(str(refusal)) from None
                raise

    async def _post_once(self, thread: ThreadKey, reply: Outgoing) -> None:
        api = self._client.endpoints(thread.repository)
        if reply.maybe_sent and await self._was_posted(api, thread, reply):
            return
        body = f"{marker(reply.key)}\n\n{await in_thread_if_long(len(reply.text), defuse, reply.text)}"
        if thread.number and (review_thread := reply.in_reply_to.get("review_thread")):
            # If the review thread was deleted, the conversation gets the reply.
            with ignore_refusal(404, 422):
                await api.reply_in_review(thread.number, review_thread, body)
                return
        await api.write("POST", api.comments_path(thread), {"body": body}, Identified)

    async def _was_posted(self, api: Endpoints, thread: ThreadKey, reply: Outgoing) -> bool:
        """Forges have no idempotency key, so each comment begins with a marker to look for."""
        # The forge may need ten seconds to finish a request that a process sent just before it died.
        wait_seconds = min(10, 10 * self._client.settings.write_seconds)
        await anyio.sleep(max(0, self._started + wait_seconds - time.monotonic()))
        comments = await api.all(api.comments_path(thread), list[Comment])
        if thread.number and "review_thread" in reply.in_reply_to:
            comments += (await api.reviews(thread.number))[1]
        return any(
            self._client.settings.is_bot(comment.user.login) and (comment.body or "").startswith(marker(reply.key))
            for comment in comments
            if comment.user
        )
