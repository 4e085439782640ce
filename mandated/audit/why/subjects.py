"""Finding the Ticket, Decision or Trigger that someone means by what they typed or pasted."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from eventlog.arrivals import backfill_key, source_of
from eventlog.thread_names import plain_thread
from mandated.audit.why.wording import listed, name
from mandated.engine.commands import decision_named, ticket_named
from mandated.engine.state import Refused, Unknown
from projections.queries import lookups
from projections.records import Trigger
from projections.snapshot import Snapshot
from projections.thread_keys import place_id_of
from sources.kinds import read_link

_NOT_A_MESSAGE: Final = re.compile(r"(diff|event|ref|partial|commits-pushed)-.*|L[0-9].*")
"""Anchors that point into a page, but not at a comment."""
_NUMBERED_PAGE: Final = re.compile(r"(?P<host>.+)/(?P<repository>[^/]+/[^/]+)/(?:issues|pulls?)/(?P<number>[0-9]+)")


class StorySubject(NamedTuple):
    trigger: str
    decision: str | None = None
    commit: str | None = None
    remark: str | None = None
    """What the reader should know about how it was chosen."""


def resolve(state: Snapshot, typed: str) -> StorySubject:
    text = typed.encode(errors="replace").decode().replace("\0", "\ufffd").strip()
    if re.fullmatch(r"[Tt]-[0-9]+", text):
        return _of_ticket(state, ticket_named(state, text).id)
    if re.fullmatch(r"[Dd]-[0-9]+", text):
        decision = decision_named(state, text)
        return StorySubject(decision.trigger, decision.id)
    if (
        found := _with_namesakes(state, text, _by_key(state, text))
        or _by_number(state, text)
        or _by_commit(state, text)
        or _by_url(state, text.strip("<>"))
        or _by_url_after_rename(state, text.strip("<>"))
    ):
        return found
    if "://" in text:
        raise Unknown(f"no message in the log has the address {text}; its Source may not listen to it")
    raise Unknown(f"the log has no Ticket, Decision, Trigger, Thread, URL or commit `{text}`")


def _of_ticket(state: Snapshot, id: str) -> StorySubject:
    mandate = state.tickets[id].mandate
    return StorySubject(mandate.trigger, mandate.decision)


def _by_key(state: Snapshot, key: str) -> StorySubject | None:
    if state.triggers.get(key):
        return StorySubject(key)
    thread = state.thread(key)
    if thread.owners:
        earlier = thread.owners[-6:-1]
        remark = f"{name(key)} is a Thread, and this is its newest Ticket. Earlier Tickets: {listed(earlier)}."
        return _of_ticket(state, thread.owners[-1])._replace(remark=remark if earlier else None)
    if found := _one_of(state, lookups.latest_triggers_on(state, thread.names)):
        return found
    return StorySubject(history.key) if (history := state.triggers.get(backfill_key(key))) else None


def _by_number(state: Snapshot, text: str) -> StorySubject | None:
    """An issue as people write it, `acme/shop#1`: in any case, and with or without its Source."""
    found = _numbered(state, text)
    if len({source_of(key) for key in found.values()}) > 1:
        raise Refused(f"more than one Source has {text}; ask for {' or '.join(found.values())}")
    subject = next(reversed(found), None)
    return subject and _with_namesakes(state, found[subject], subject)


def _numbered(state: Snapshot, text: str) -> dict[StorySubject, str]:
    prefix, _, number = text.rpartition("#")
    source, _, repository = prefix.rpartition(":")
    known = state.thread_prefixes.get(repository.lower()) if prefix else None
    keys = [f"{each}#{number}" for each in (known.spellings if known else ()) if source in ("", source_of(each))]
    return {subject: key for key in keys if (subject := _by_key(state, key))}


def _with_namesakes(state: Snapshot, key: str, subject: StorySubject | None) -> StorySubject | None:
    """Two repositories may have had the name, each with an issue of that number."""
    id = place_id_of(state, key)
    others = [each for each in _numbered(state, plain_thread(key)).values() if place_id_of(state, each) != id]
    if not (subject and others):
        return subject
    remark = f"This is about {name(key)}. Another repository of that name has {listed(list(map(name, others)))}."
    return subject._replace(remark=" ".join(filter(None, (remark, subject.remark))))


def _by_commit(state: Snapshot, text: str) -> StorySubject | None:
    if not re.fullmatch("[0-9a-fA-F]{7,64}", text):
        return None
    found = state.commits_starting_with(text.lower())
    if len(found) > 1:
        raise Refused(f"more than one commit starts with {text}; give more of its id")
    if found and found[0].left_behind:
        merge = found[0].merge
        return StorySubject(
            state.changes[merge].recorded.trigger if merge else found[0].left_behind, commit=found[0].id
        )
    if found and not (found[0].pushed or found[0].merge):
        return _of_ticket(state, found[0].ticket)
    return _of_ticket(state, found[0].ticket)._replace(commit=found[0].id) if found else None


def _by_url(state: Snapshot, url: str) -> StorySubject | None:
    link, (address, _, anchor) = read_link(url), url.partition("#")
    if link.commit and (found := _by_commit(state, link.commit)):
        return found
    pages = _spellings(link.page)
    if link.opening_post and (found := _at(state, *pages)):
        return found
    if link.anchor and (found := _at(state, url) or _at(state, *(f"{page}#{link.anchor}" for page in pages))):
        return found
    found = next(filter(None, (_on_page(state, page) for page in dict.fromkeys((address, *pages)))), None)
    if not (found and link.anchor):
        return found
    if not _NOT_A_MESSAGE.fullmatch(link.anchor):
        raise Unknown(
            f"no message in the log has the address {url}; its Source may not have passed it on. "
            f"For the page that it is on, ask about {link.page}"
        )
    return found._replace(remark=f"The log has no message at #{name(anchor)}. This is about the page that it is on.")


def _by_url_after_rename(state: Snapshot, url: str) -> StorySubject | None:
    """The log has the addresses that the messages had when they came."""
    link = read_link(url)
    page = _NUMBERED_PAGE.fullmatch(link.page)
    subject = _by_number(state, f"{page['repository']}#{page['number']}") if page else None
    stored = _NUMBERED_PAGE.match(state.triggers[subject.trigger].url or "") if subject else None
    if not (page and stored and page["host"] == stored["host"]):
        return None
    if not link.anchor:
        return subject
    return _by_url(state, f"{page['host']}/{stored['repository']}/issues/{page['number']}#{link.anchor}")


def _spellings(page: str) -> list[str]:
    """A forge numbers issues and pull requests together, and answers for either under both paths."""
    numbered = re.fullmatch(r"(.+)/(?:issues|pulls?)/([0-9]+)", page)
    others = [f"{numbered[1]}/{path}/{numbered[2]}" for path in ("issues", "pull", "pulls")] if numbered else []
    return list(dict.fromkeys((page, *others)))


def _at(state: Snapshot, *urls: str) -> StorySubject | None:
    return _one_of(state, lookups.latest_triggers_at(state, *urls))


def _on_page(state: Snapshot, page: str) -> StorySubject | None:
    if ticket := lookups.ticket_with_pull_request(state, page):
        return _with_namesakes(state, ticket.last_pull_request or "", _of_ticket(state, ticket.id))
    comments = lookups.triggers_with_url_prefix(state, f"{page}#")
    return _one_of(state, lookups.latest_triggers_at(state, page, f"{page}/"), comments)


def _one_of(state: Snapshot, exact: Sequence[Trigger], nearby: Sequence[Trigger] = ()) -> StorySubject | None:
    """Prefers a message that started work, and then the newest that is neither a notice nor backfilled."""

    def rank(trigger: Trigger) -> tuple[bool | int, ...]:
        accepted = trigger.decision is not None and state.decisions[trigger.decision].outcome == "accept"
        return accepted, not trigger.notice, not trigger.backfilled, trigger.key in keys, trigger.position

    keys = {trigger.key for trigger in exact}
    state.decisions.prefetch(trigger.decision for trigger in (*exact, *nearby) if trigger.decision)
    ranked = [trigger.key for trigger in sorted((*exact, *nearby), key=rank, reverse=True)]
    if not ranked:
        return None
    others = listed([*map(name, ranked[1:4]), *["more"] * (len(ranked) > 4)])
    return StorySubject(
        ranked[0], remark=f"This is about {name(ranked[0])}. Other messages there: {others}." if others else None
    )
