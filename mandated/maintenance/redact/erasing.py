"""Erasing messages, and what quotes them, from the log's texts and the home's files."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Final

import anyio
import anyio.to_thread
import msgspec

from eventlog import events
from eventlog.batches import batches
from eventlog.codec import texts_in
from eventlog.masking import masked
from eventlog.texts import REDACTED
from eventlog.untrusted import BadInput
from eventlog.work_records import current_records
from mandated.audit.redaction.record_lines import clean_copy
from mandated.audit.redaction.search import RedactionSearch, TextLocation, stories
from mandated.commands.requests import Context, WriteRequest
from mandated.engine.redaction import Consequences, redact
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.home.memory import giving_memory_back
from mandated.maintenance.backups import copies_of_log
from mandated.maintenance.redact import redacted_files
from mandated.maintenance.redact.redacted_files import Patches
from mandated.queries.answers import Json
from mandated.queries.long_answers import collected
from mandated.service.transaction import Transaction
from projections import search_index
from projections.snapshot import Snapshot

_AGENT_EXIT_SECONDS: Final = 4
"""An interrupted agent gets two seconds to end, and the service may take two more to notice."""
SCRUB_SECONDS = 20
_SHORTEST_WORD_BYTES: Final = 3
_TEXTS_AT_ONCE: Final = 200
_SUBJECTS_AT_ONCE: Final = 50


class NotErased(msgspec.Struct, frozen=True, gc=False):
    """A place that may still have the words."""

    kind: str
    where: str


class Redact(WriteRequest, frozen=True):
    keys: tuple[str, ...]
    person: Person
    words: tuple[str, ...] = ()

    async def perform(self, context: Context) -> Json:
        home, writer = context.installation.home, context.writer

        @giving_memory_back()
        def search_log() -> RedactionSearch:
            with home.snapshot() as state:
                return _search(state, self.keys, self.words)

        @giving_memory_back()
        def clean_files() -> None:
            with home.snapshot() as state:
                redacted_files.overwrite(patches := _patches(home, state, search, context.installation.secrets()))
            files.update(patches)
            redacted_files.remove_images(home.path, search.readers)

        @giving_memory_back()
        def describe() -> Json:
            with home.snapshot() as state:
                return _summary(home, state, search, files, to_clean={})

        search, files = await anyio.to_thread.run_sync(search_log), set[Path]()
        # Files first: if this is killed half-way, a second run still has the texts to search for.
        await anyio.to_thread.run_sync(clean_files)
        # Once the words are erased nothing can search for them again, so a shutdown must not cut this short.
        with anyio.CancelScope(shield=True):
            search, consequences = await writer.submit(lambda state: self._erase(state, search, interrupt=True))
            if consequences.interrupted:
                await anyio.sleep(_AGENT_EXIT_SECONDS)
                # A line that is still in a recording after this could reach the log too late to be erased.
                await anyio.to_thread.run_sync(clean_files)
                search, _ = await writer.submit(lambda state: self._erase(state, search, interrupt=False))
            await anyio.to_thread.run_sync(clean_files)
        result, deadline = await anyio.to_thread.run_sync(describe), anyio.current_time() + SCRUB_SECONDS
        while not (scrubbed := await writer.scrub_texts()) and anyio.current_time() < deadline:
            await anyio.sleep(0.5)
        return result | consequences._asdict() | {"scrubbed": scrubbed}

    @giving_memory_back()
    def _erase(
        self, state: Transaction, search: RedactionSearch, *, interrupt: bool
    ) -> tuple[RedactionSearch, Consequences]:
        state.flush()
        search = search.caught_up(state)
        readers = sorted(search.readers) if interrupt else []
        # The reason is stored, and must not repeat the erased words.
        quotes = search.quotations.found_in(self.person.reason or "")
        person = self.person.because(REDACTED) if quotes else self.person
        return search, erase(state, search, search.texts, readers, person) or Consequences([], [])


def erase(
    state: Transaction, search: RedactionSearch, ids: Iterable[int], readers: list[str], person: Person
) -> Consequences | None:
    """Record the redaction and erase these texts. None if they are all erased already."""
    if not (texts := {id for some in batches(ids, _TEXTS_AT_ONCE) for id in state.log.salted_texts(some)}):
        return None
    consequences = state.run(redact(state, search.triggers, texts, readers, person))
    for subjects in batches(
        sorted({search.texts[id].subject for id in texts & search.quoting_lines.keys()}), _SUBJECTS_AT_ONCE
    ):
        for record in (each for subject in subjects for each in current_records(state.log.about(subject))):
            erased = state.log.texts(text.id for text in texts_in(record.event) if text.id in texts)
            if copy := clean_copy(state, record, erased, search.quoting_lines):
                state.append(copy)
        state.flush()
    state.log.erase(texts)
    state.flush()
    search_index.forget(state.connection, texts)
    return consequences


def preview(home: Home, state: Snapshot, keys: Iterable[str], words: Sequence[str]) -> Json:
    """What `Redact` would do. It changes nothing."""
    search = _search(state, keys, words)
    files = _patches(home, state, search, secrets=[])
    return _summary(home, state, search, files, to_clean=files)


def _search(state: Snapshot, keys: Iterable[str], words: Sequence[str]) -> RedactionSearch:
    for word in words:
        if len(word.strip().encode(errors="replace")) < _SHORTEST_WORD_BYTES:
            raise BadInput(f"the word `{word}` is so short that it would erase much that is harmless")
    search = RedactionSearch(state, keys, words)
    search.search_whole_log(state)
    return search


def _patches(home: Home, state: Snapshot, search: RedactionSearch, secrets: list[str]) -> Patches:
    replies = {
        position: "\n\n".join(
            part if isinstance(part, str) else REDACTED if part.id in search.texts else state.text(part.id)
            for part in reply.parts
        )
        for position, reply in _affected_replies(state, search)
    }
    replies = {id: masked(text, secrets) for id, text in replies.items()}
    in_transcripts = redacted_files.transcript_patches(home.path, sorted(search.readers), search.quotations)
    return in_transcripts | redacted_files.reply_patches(home.path, replies)


def _affected_replies(state: Snapshot, search: RedactionSearch) -> list[tuple[int, events.ReplyQueued]]:
    return sorted(
        (position, event)
        for position, _, event in stories(state.log, search.readers)
        if isinstance(event, events.ReplyQueued)
        and any(not isinstance(part, str) and part.id in search.texts for part in event.parts)
    )


def _summary(home: Home, state: Snapshot, search: RedactionSearch, files: Iterable[Path], to_clean: Patches) -> Json:
    words = search.recurring | redacted_files.words_in_transcripts(home.path, sorted(search.readers), search.quotations)
    places = chain(_left_outside(state, search), _left_in_home(home, state, search, to_clean))
    return {
        "triggers": list(dict.fromkeys([*search.triggers, *(each.post.key for each in search.copies)])),
        "texts": len(search.texts),
        "texts_by_event": dict(Counter(text.type for text in search.texts.values())),
        "files": sorted(map(str, files)),
        "recurring_words": sorted(words, key=lambda word: (-len(word), word)),
        "cannot_clean": collected(_each_once(places)),
    }


def _each_once(places: Iterable[tuple[str, str]]) -> Iterator[NotErased]:
    seen = defaultdict[str, set[str]](set)
    for kind, where in places:
        if where not in seen[kind]:
            # These can be very many. They come in the order of the log, so only the last one can come again.
            if kind in ("message", "event"):
                seen[kind].clear()
            seen[kind].add(where)
            yield NotErased(kind, where)


def _left_outside(state: Snapshot, search: RedactionSearch) -> Iterator[tuple[str, str]]:
    urls = [*(each.url for each in search.triggers.values()), *(each.post.url for each in search.copies)]
    yield from (("original", url) for url in urls if url)
    for text in _kept_texts(search):
        if text.type == events.TriggerReceived.type:
            yield "message", text.subject
        else:
            yield "event", f"{text.type} of {text.subject} (event {text.position})"
    for position, reply in _affected_replies(state, search):
        if state.replies[position].state == "sent":
            yield "reply", f"{reply.ticket}'s {reply.purpose} on {reply.thread} (event {position})"
    published = sorted(
        (position, event.url or event.thread)
        for position, _, event in stories(state.log, search.readers)
        if isinstance(event, events.PullRequestPublished)
    )
    yield from (("pull_request", where) for _, where in published)
    yield from (("model", name) for name in sorted(search.models))


def _left_in_home(home: Home, state: Snapshot, search: RedactionSearch, to_clean: Patches) -> Iterator[tuple[str, str]]:
    """Workspaces and mirrors are too large to search. They are listed by what their Tickets could read."""
    tickets = search.readers.union(_tickets_that_saw(state, (text.subject for text in _kept_texts(search))))
    stores, copies = (home.path, home.path / "worker"), copies_of_log(home)
    workspaces = (store / "workspaces" / ticket for store in stores for ticket in sorted(tickets))
    yield from (("workspace", str(path)) for path in workspaces if path.exists())
    if any(isinstance(event, events.CommitsPushed) for *_, event in stories(state.log, tickets)):
        yield from (("mirror", str(path)) for store in stores for path in sorted(store.glob("mirrors/*")))
    yield from (("backup", place) for place in copies)
    skipped = [*to_clean, *map(Path, copies)]
    # `setup` is given no message, so its saved results need no search either.
    skipped += [store / name for store in stores for name in ("workspaces", "mirrors", "setups")]
    if live := home.database_file:
        skipped += [Path(f"{file}{suffix}") for file in (live, live.resolve()) for suffix in ("", "-wal", "-shm")]
    else:
        yield "database", "PostgreSQL's write-ahead log, replicas and archives"
    found = list(redacted_files.leftovers(home.path, search.quotations, set(map(os.path.realpath, skipped))))
    cleaned = ((path, redacted_files.patched(path, changes)) for path, changes in to_clean.items())
    found += [("file", path) for path, text in cleaned if search.quotations.found_in(text)]
    yield from ((kind, str(path)) for kind, path in sorted(found))


def _tickets_that_saw(state: Snapshot, subjects: Iterable[str]) -> Iterator[str]:
    for some in batches(subjects, _TEXTS_AT_ONCE):
        state.triggers.prefetch(some)
        state.threads.prefetch(trigger.thread for trigger in state.triggers.loaded(some))
        for subject in some:
            if trigger := state.triggers.get(subject):
                thread = state.thread(trigger.thread)
                yield from (*thread.subscribers, *thread.owners)
            elif ticket := state.tickets.get(subject.partition("/")[0]):
                yield ticket.id
        state.flush()


def _kept_texts(search: RedactionSearch) -> Iterator[TextLocation]:
    return (text for id, text in search.staying if id not in search.texts)
