"""What a Ticket's Executor may read. Without a Ticket the reader is the router, whose note reaches an Executor."""

from collections.abc import Iterable

from eventlog.arrivals import Arrival, source_of
from eventlog.instants import Instant, instant
from eventlog.outside_text.visible import visible_text
from eventlog.places import settings_at
from eventlog.policy import SourcePolicy, as_listed
from eventlog.thread_names import repository_of
from mandated.engine.authority.bots import with_sender_kind
from mandated.engine.authority.names import names_in
from mandated.engine.authority.places import own_places, place_of_thread, policy_name
from mandated.engine.authority.senders import may_reach
from mandated.engine.state import Configuration, Refused, State, current_policy
from projections.records import Input, Senders, Thread, Ticket, Trigger
from projections.thread_keys import place_id_of, thread_key


def as_seen(trigger: Trigger, text: str) -> str:
    """The Trigger's text without what a person reading it could not see. The log keeps the original."""
    return visible_text(text, plain=trigger.plain or trigger.sender_kind == "ci")


def text_of(state: State, trigger: Trigger) -> str:
    return as_seen(trigger, state.text(trigger.text))


def may_read(state: State, ticket: Ticket | None, trigger: Trigger) -> bool:
    if trigger.recalled or trigger.text_dropped:
        return False
    if ticket and ticket.id in trigger.inputs:
        return not no_longer_admitted(state, ticket, state.inputs[trigger.inputs[ticket.id]])
    if ticket and (would_leak(state, ticket, trigger) or _is_about_another_push(state, ticket, trigger)):
        return False
    return may_reach(state, current_policy(state), ticket, trigger)


def _is_about_another_push(state: State, ticket: Ticket, trigger: Trigger) -> bool:
    """A fork's author chooses what CI prints, so only the commit that the work was asked for counts."""
    facts = trigger.facts or {}
    if "fork" not in facts or not ticket.owns_thread(state.thread(trigger.thread).key):
        return False
    return facts.get("commit") != (state.triggers[ticket.mandate.trigger].facts or {}).get("head")


def no_longer_admitted(state: State, ticket: Ticket, input: Input) -> bool:
    """Whether it is a stranger's public message that was let in earlier, and that today's policy would keep out."""
    trigger = state.triggers[input.trigger] if input.trigger and not input.listed else None
    if trigger is None or trigger.verdict:
        return False
    return trigger.public and not may_reach(state, current_policy(state), ticket, trigger)


def would_leak(state: State, ticket: Ticket, trigger: Trigger) -> bool:
    """Following a Thread must not give an agent another place's messages, or private ones if it answers in public."""
    thread = state.thread(trigger.thread)
    if ticket.threads.get(thread.key) != "followed":
        return False
    # An inbox Thread can be followed before its first line names its place.
    named_by_line = thread.place and state.installation.place(thread.key) == trigger.source
    if named_by_line and place_of_thread(state.installation, thread) not in own_places(state, ticket):
        return True
    return state.thread(ticket.thread).public and not (trigger.public or thread.public)


def history(
    state: State, ticket: Ticket | None, thread: Thread, limit: int = 200, before: int | None = None
) -> tuple[list[Trigger], int]:
    """The opening post and the latest readable messages, and how many are left out between them."""
    end = before or state.position + 1
    senders, readable, oldest, omitted = _senders(state, ticket, thread), list[Trigger](), end, 0
    while page := state.latest_triggers(thread, senders, limit - len(readable), oldest):
        more, oldest = len(page) == limit - len(readable), page[0].position
        readable[:0] = [trigger for trigger in page if may_read(state, ticket, trigger)]
        if len(readable) == limit:
            omitted = _count_readable(state, ticket, thread, senders, oldest)
        if len(readable) == limit or not more:
            break
    opening = opening_post(state, ticket, thread, end)
    if opening is None or opening in readable:
        return readable, omitted
    # If the opening post is itself a readable Trigger, `omitted` has counted it.
    omitted -= bool(omitted) and state.triggers.get(opening.key) is opening and may_read(state, ticket, opening)
    return [opening, *(trigger for trigger in readable if trigger.key != opening.key)], omitted


def _count_readable(state: State, ticket: Ticket | None, thread: Thread, senders: Senders, before: int) -> int:
    """`senders` goes by name, and a stranger can have the name of a listed person or bot."""
    policy, counts = current_policy(state), state.count_by_sender(thread, senders, before)
    return sum(count for one, count in counts if one.listed_as is None or may_reach(state, policy, ticket, one))


def _senders(state: State, ticket: Ticket | None, thread: Thread) -> Senders:
    policy, name = current_policy(state), source_of(thread.key)
    settings = settings_at(policy, policy_name(state, thread.place or name))
    source = settings.source or SourcePolicy(unlisted_followup="ignore")
    names = names_in(state, policy, name, settings.allow, "allow") | names_in(
        state, policy, name, settings.bots, "bots"
    )
    if ticket and ticket.mandate.sender:
        names.add(as_listed(ticket.mandate.sender, "allow"))
    return Senders(names, source.takes_followups(public=False), source.takes_followups(public=True))


def opening_post(state: State, ticket: Ticket | None, thread: Thread, end: int) -> Trigger | None:
    """The version from when the work was asked for. Its author may be a stranger, whose later edits stay out."""
    reader = ticket or next((state.tickets[id] for id in thread.subscribers if id in thread.owners), None)
    if reader:
        attached = [reader.attached_by[name] for name in thread.names if name in reader.attached_by]
        end = min(end, max(attached, default=state.triggers[reader.mandate.trigger].position))
    message = state.latest_opening(thread, end + 1)
    if message is None or (ticket and would_leak(state, ticket, message)):
        return None
    post = _copied_post(message) or message
    original = state.triggers.get(post.key)
    return None if post.text_dropped or (original and original.recalled) else post


def _copied_post(message: Trigger) -> Trigger | None:
    if (copy := message.opening_post) is None:
        return None
    return Trigger(
        position=message.position,
        key=copy.key,
        thread=message.thread,
        scope=message.scope,
        sender_kind=copy.sender_kind,
        text=copy.text.id,
        sent_at=copy.sent_at or message.sent_at,
        sender=copy.sender,
        sender_id=copy.sender_id,
        opening=True,
        url=copy.url,
        public=message.public,
        plain=message.plain,
    )


def thread_named(state: State, ticket: Ticket, name: str) -> Thread:
    """An agent names a Thread as the forge does. It means the one in its Ticket's repository of that name."""
    nearby = (each for each in ticket.threads if repository_of(each) == repository_of(name))
    key = name if name in ticket.threads else thread_key(state, name, place_id_of(state, next(nearby, "")))
    return state.thread(key)


def subscribed(state: State, ticket: Ticket, name: str) -> Thread:
    thread = thread_named(state, ticket, name) if name.isprintable() else None
    if thread is None or thread.key not in ticket.threads:
        raise Refused(f"{ticket.id} does not subscribe to {name}")
    return thread


def readable_backstory(
    state: State, ticket: Ticket, thread: Thread, arrivals: Iterable[Arrival]
) -> list[tuple[Trigger, str]]:
    """The messages that a Source found on a Thread, the log lacks and the Ticket may read, with their texts."""
    has_opening = opening_post(state, ticket, thread, state.position) is not None
    readable = []
    for arrival in arrivals:
        # An edit can change its key. The agent then still reads the version in the log.
        if not any(state.triggers.get(key) for key in (arrival.key, *arrival.same_as)):
            trigger = as_trigger(state, with_sender_kind(current_policy(state), arrival))
            missing_post = arrival.opening and not has_opening and _unchanged(state, ticket, thread, arrival)
            if may_read(state, ticket, trigger) or (missing_post and not would_leak(state, ticket, trigger)):
                readable.append((trigger, arrival.text))
    return readable


def _unchanged(state: State, ticket: Ticket, thread: Thread, post: Arrival) -> bool:
    """Whether an opening post that the log has no copy of is still as it was when the work was asked for."""
    changed = post.edited_at or (None if ticket.owns_thread(thread.key) else post.sent_at)
    # A forge's times are whole seconds, so a change with the request's own time may have come after it.
    return changed is None or instant(changed) < state.triggers[ticket.mandate.trigger].sent_at


def as_trigger(state: State, arrival: Arrival) -> Trigger:
    """A Trigger for a message that is not in the log, so that the rules on senders can be applied to it."""
    return trigger_after(state.position, state.now, arrival, state.installation)


def trigger_after(position: int, now: Instant, arrival: Arrival, installation: Configuration) -> Trigger:
    return Trigger(
        position=position + 1,
        key=arrival.key,
        thread=arrival.thread,
        scope=arrival.scope,
        sender_kind=arrival.sender_kind,
        text=0,
        sent_at=instant(arrival.sent_at) if arrival.sent_at else now,
        sequence=arrival.sequence,
        sender=arrival.sender,
        sender_id=arrival.sender_id,
        addressed=arrival.addressed,
        opening=bool(arrival.opening),
        url=arrival.url,
        labels=arrival.labels,
        facts=arrival.facts or None,
        place=arrival.place or installation.place(arrival.thread),
        public=arrival.public,
        plain=arrival.plain,
    )
