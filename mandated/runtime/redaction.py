"""Erasing messages, and what quotes them, from the log's texts and the home's files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

import anyio
import anyio.to_thread

from eventlog import events, schema
from eventlog.store import Recorded
from eventlog.texts import REDACTED
from executors.masking import masked
from mandated.audit.shapes import Json
from mandated.audit.snapshot import Snapshot
from mandated.audit.traces import Traces
from mandated.engine.redaction import Consequences, redact
from mandated.engine.state import Person
from mandated.runtime.backups import copies_of_log
from mandated.runtime.home import Home
from mandated.runtime.redacted_files import Patches, overwrite, reply_patches, transcript_patches
from mandated.runtime.requests import Context, Request
from mandated.runtime.transaction import Transaction

_DYING_SECONDS: Final = 4
"""An interrupted agent gets two seconds to end, and the pass that notices may be two away."""
SCRUB_SECONDS = 20


class Redact(Request, frozen=True):
    keys: tuple[str, ...]
    person: Person

    async def perform(self, context: Context) -> Json:
        home, writer = context.installation.home, context.writer

        def search() -> Traces:
            with home.snapshot() as state:
                return Traces(state, self.keys)

        def clean_files() -> None:
            with home.snapshot() as state:
                overwrite(patches := _patches(home, state, traces, context.installation.secrets()))
            files.update(patches)

        def describe() -> Json:
            with home.snapshot() as state:
                return _summary(home, state, traces, files)

        traces, files = await anyio.to_thread.run_sync(search), set[Path]()
        # Files first: if this is killed half-way, the words are still there for a second run to search by.
        await anyio.to_thread.run_sync(clean_files)
        # Once the words are erased nothing can search for them again, so a shutdown must not cut this short.
        with anyio.CancelScope(shield=True):
            traces, consequences = await writer.submit(lambda state: self._erase(state, traces, interrupt=True))
            if consequences.interrupted:
                await anyio.sleep(_DYING_SECONDS)
                traces, _ = await writer.submit(lambda state: self._erase(state, traces, interrupt=False))
            await anyio.to_thread.run_sync(clean_files)
        result, deadline = await anyio.to_thread.run_sync(describe), anyio.current_time() + SCRUB_SECONDS
        while not (scrubbed := await writer.scrub(schema.texts)) and anyio.current_time() < deadline:
            await anyio.sleep(0.5)
        return result | consequences._asdict() | {"scrubbed": scrubbed}

    def _erase(self, state: Transaction, traces: Traces, *, interrupt: bool) -> tuple[Traces, Consequences]:
        state.flush()
        traces = traces.caught_up(state)
        if not (texts := list(state.log.salted_texts(traces.texts))):
            return traces, Consequences([], [])
        readers = sorted(traces.readers) if interrupt else []
        consequences = state.run(redact(state, traces.triggers, texts, readers, self.person))
        state.log.erase(texts)
        state.flush()
        return traces, consequences


def preview(home: Home, state: Snapshot, keys: Iterable[str]) -> Json:
    """What `Redact` would do. It changes nothing."""
    traces = Traces(state, keys)
    return _summary(home, state, traces, _patches(home, state, traces, secrets=[]))


def _patches(home: Home, state: Snapshot, traces: Traces, secrets: list[str]) -> Patches:
    replies = {
        position: "\n\n".join(
            part if isinstance(part, str) else REDACTED if part.id in traces.texts else state.text(part.id)
            for part in reply.parts
        )
        for position, reply in _replies(state.log.about(*traces.readers), traces)
    }
    replies = {id: masked(text, secrets) for id, text in replies.items()}
    return transcript_patches(home.path, sorted(traces.readers), traces.quotations) | reply_patches(home.path, replies)


def _replies(story: list[Recorded], traces: Traces) -> Iterator[tuple[int, events.ReplyQueued]]:
    for position, _, event in story:
        if isinstance(event, events.ReplyQueued) and any(
            not isinstance(part, str) and part.id in traces.texts for part in event.parts
        ):
            yield position, event


def _summary(home: Home, state: Snapshot, traces: Traces, files: Iterable[Path]) -> Json:
    return {
        "triggers": list(traces.triggers),
        "texts": len(traces.texts),
        "texts_by_event": dict(Counter(trace.type for trace in traces.texts.values())),
        "files": sorted(map(str, files)),
        "cannot_clean": [{"kind": kind, "where": where} for kind, where in _beyond_reach(home, state, traces)],
    }


def _beyond_reach(home: Home, state: Snapshot, traces: Traces) -> Iterator[tuple[str, str]]:
    story = state.log.about(*traces.readers)
    yield from (("original", url) for url in dict.fromkeys(each.url for each in traces.triggers.values()) if url)
    yield from (("message", key) for key in traces.repeated_by)
    for position, reply in _replies(story, traces):
        if state.replies[position].state == "sent":
            yield "reply", f"{reply.ticket}'s {reply.purpose} on {reply.thread} (event {position})"
    published = {
        event.url or event.thread: None for *_, event in story if isinstance(event, events.PullRequestPublished)
    }
    yield from (("pull_request", where) for where in published)
    yield from (("model", name) for name in sorted(traces.models))
    workspaces = (home.path / "workspaces" / ticket for ticket in sorted(traces.readers))
    yield from (("workspace", str(path)) for path in workspaces if path.exists())
    if any(isinstance(event, events.CommitsPushed) for *_, event in story):
        yield from (("mirror", str(path)) for path in sorted(home.path.glob("mirrors/*")))
    yield from (("backup", place) for place in copies_of_log(home))
    if home.database_file is None:
        yield "database", "PostgreSQL's write-ahead log, replicas and archives"
