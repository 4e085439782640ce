"""An Executor's calls. Each is checked in full before its first event."""

from collections.abc import Generator
from typing import Any, Final, assert_never

import msgspec

from eventlog import calls, events
from eventlog.texts import Text
from mandated.assessment.words import count_words
from mandated.engine.authority.places import own_places, place_of_thread
from mandated.engine.state import Events, Refused, State
from mandated.engine.work.replies import HOLD_MESSAGES, earlier_answers, respond, tell_requester, withdraw_replies
from mandated.engine.work.routing import hand_back
from mandated.engine.work.tickets import end_ticket
from mandated.engine.work.turns import in_force
from mandated.engine.work.visibility import thread_named
from projections.records import RunningTurn, Thread, Ticket, Trigger
from projections.thread_keys import place_id_of

_ANSWER_WORDS: Final = 100
_SPARE_REPLIES: Final = 10
"""What a turn may post beyond one reply for each of its Inputs."""
_FOLLOWED_THREADS: Final = 50
_QUOTED_CHARACTERS: Final = 2_000
_TITLE_CHARACTERS: Final = 256
_TEXT_CHARACTERS: Final = 30_000


def take_call(
    state: State, id: str, turn: RunningTurn, call: dict[str, Any]
) -> Generator[events.Event, None, str | None]:
    """Apply the call, or record and return why it was refused."""
    ticket = state.tickets[id]
    try:
        if not in_force(ticket, turn.number):
            raise Refused(f"the Assignment {turn.assignment} is over" if not ticket.live else "this turn is over")
        yield from _apply(state, ticket, msgspec.convert(call, calls.Call))
    except (Refused, msgspec.ValidationError) as refusal:
        quoted, cause = msgspec.json.encode(call).decode()[:_QUOTED_CHARACTERS], str(refusal)[:_QUOTED_CHARACTERS]
        yield events.CallRefused(
            ticket=id, assignment=turn.assignment, call=state.keep(quoted), cause=state.keep(cause)
        )
        return cause
    return None


def _apply(state: State, ticket: Ticket, call: calls.Call) -> Events:
    match call:
        case calls.Report():
            return _report(state, ticket, call)
        case calls.Answer():
            return _answer(state, ticket, call)
        case calls.Resolve():
            return _resolve(state, ticket, call.trigger)
        case calls.Handback():
            return hand_back(state, ticket, _owned(state, ticket, call.trigger))
        case calls.ThreadFollow():
            return _follow(state, ticket, call.thread)
        case calls.ThreadUnrelated():
            return _leave(state, ticket, call.thread)
        case _:
            assert_never(call)


def _report(state: State, ticket: Ticket, report: calls.Report) -> Events:
    if report.pull_request and report.status != "ready":
        raise Refused("only a `ready` report can ask for a pull request")
    if report.pull_request and not report.pull_request.title.strip():
        raise Refused("a pull request needs a title")
    if report.status in HOLD_MESSAGES or (report.status == "progress" and report.question):
        _require_room_for_a_reply(ticket)
    summary = state.keep(_cut(report.summary))
    yield events.ReportFiled(ticket=ticket.id, assignment=ticket.assignment, status=report.status, summary=summary)
    if report.status == "dropped":
        yield tell_requester(ticket, "result", f"{ticket.id} was dropped.", summary)
        yield from end_ticket(state, ticket, "dropped")
    elif report.status != "ready":
        yield from _call_for_attention(state, ticket, report, summary)
    elif report.pull_request or ticket.pull_request or ticket.unpublished:
        yield from _request_publishing(state, ticket, report.pull_request, summary)
    else:
        yield tell_requester(ticket, "result", f"{ticket.id} is done.", summary)
        yield from end_ticket(state, ticket, "completed")


def _cut(text: str, length: int = _TEXT_CHARACTERS) -> str:
    """A text that is too long is cut, so that finished work is not refused because of it."""
    return text if len(text) <= length else text[: length - 1] + "…"


def _request_publishing(state: State, ticket: Ticket, asked: calls.PullRequest | None, summary: Text) -> Events:
    if ticket.question:
        yield events.QuestionCleared(ticket=ticket.id)
    title = body = None
    if asked:
        title, body = state.keep(_cut(" ".join(asked.title.split()), _TITLE_CHARACTERS)), state.keep(_cut(asked.body))
    elif ticket.unpublished and isinstance(earlier := state.event(ticket.unpublished), events.PublishingRequested):
        title, body = earlier.title, earlier.body
    yield events.PublishingRequested(ticket=ticket.id, summary=summary, title=title, body=body)


def _call_for_attention(state: State, ticket: Ticket, report: calls.Report, summary: Text) -> Events:
    """Tell the requester about a hold, a new question, or both in one reply."""
    parts: list[str | Text] = []
    if report.status in HOLD_MESSAGES:
        parts += [HOLD_MESSAGES[report.status].format(ticket.id), summary]
    asked, question = ticket.question, None
    if isinstance(report.question, str) and report.question.strip():
        if asked is None or state.text(asked.text) != _cut(report.question):
            unsent = state.event(asked.reply) if asked and asked.reply in ticket.unsent else None
            if asked and isinstance(unsent, events.ReplyQueued):
                # The rest of the old reply, such as the news of a hold, must still be sent.
                parts = parts or list(unsent.parts[:-1])
                yield from withdraw_replies(state, [asked.reply])
            question = state.keep(_cut(report.question))
            parts += [question] if parts else [f"{ticket.id} has a question.", question]
    elif asked and report.question is not msgspec.UNSET:
        yield events.QuestionCleared(ticket=ticket.id)
    if parts:
        yield tell_requester(ticket, "attention", *parts)
    if question:
        yield events.QuestionAsked(ticket=ticket.id, question=question, reply=state.position)


def _require_room_for_a_reply(ticket: Ticket) -> None:
    """An agent in a loop, or talked into one, must not flood a Thread."""
    limit = _SPARE_REPLIES + len(ticket.turn.inputs if ticket.turn else ())
    if ticket.replies_this_turn >= limit:
        raise Refused(f"this turn has used its {limit} replies")


def _owned(state: State, ticket: Ticket, key: str) -> Trigger:
    trigger = state.triggers.get(key)
    if trigger is None or ticket.id not in trigger.owners:
        raise Refused(f"{key} is not a message that {ticket.id} owns")
    return trigger


def _answer(state: State, ticket: Ticket, answer: calls.Answer) -> Events:
    is_request = answer.trigger == ticket.mandate.trigger
    trigger = state.triggers[answer.trigger] if is_request else _owned(state, ticket, answer.trigger)
    if not 0 < (words := count_words(answer.text)) <= _ANSWER_WORDS:
        raise Refused(f"an answer has 1 to {_ANSWER_WORDS} words, and this one has {words}")
    # After a crash the agent gets the same Inputs again, and may say the same again.
    if any(key == trigger.key and _same_words(text, answer.text) for key, text in earlier_answers(state, ticket)):
        return
    _require_room_for_a_reply(ticket)
    yield respond(state, ticket, trigger, "answer", state.keep(answer.text))


def _same_words(one: str, other: str) -> bool:
    return one.lower().split() == other.lower().split()


def _resolve(state: State, ticket: Ticket, key: str) -> Events:
    trigger = state.triggers.get(key)
    if not trigger or ticket.id not in trigger.inputs or state.thread(trigger.thread).key != ticket.pull_request:
        raise Refused(f"{key} is not an Input on the pull request of {ticket.id}")
    yield events.ResolveRequested(ticket=ticket.id, trigger=key)


def _follow(state: State, ticket: Ticket, name: str) -> Events:
    thread = thread_named(state, ticket, name).key if name.isprintable() else ""
    if not _is_beside_own_thread(state, ticket, thread) or _in_another_place(state, ticket, state.thread(thread)):
        raise Refused(f"{name} is not a Thread in the place of one of {ticket.id}'s own Threads")
    if thread in ticket.threads:
        return
    if list(ticket.threads.values()).count("followed") >= _FOLLOWED_THREADS:
        raise Refused(f"a Ticket follows at most {_FOLLOWED_THREADS} Threads")
    yield events.SubscriptionAdded(ticket=ticket.id, thread=thread, role="followed")


def _is_beside_own_thread(state: State, ticket: Ticket, thread: str) -> bool:
    def where(key: str) -> tuple[str | None, str | None]:
        return state.installation.place(key), place_id_of(state, key)

    return bool(where(thread)[0]) and where(thread) in map(where, filter(ticket.owns_thread, ticket.threads))


def _in_another_place(state: State, ticket: Ticket, thread: Thread) -> bool:
    """An inbox Thread's key does not tell its place. Its first line does."""
    return bool(thread.latest) and place_of_thread(state.installation, thread) not in own_places(state, ticket)


def _leave(state: State, ticket: Ticket, name: str) -> Events:
    thread = thread_named(state, ticket, name)
    if ticket.threads.get(thread.key) not in ("attached", "followed"):
        raise Refused(f"{name} is not a Thread that was attached to {ticket.id} or that it follows")
    yield events.SubscriptionRemoved(ticket=ticket.id, thread=thread.key)
    yield from withdraw_replies(state, [id for id in ticket.unsent if state.replies[id].thread in thread.names])
    for input in state.owned_inputs(ticket):
        if input.trigger and (trigger := state.triggers[input.trigger]).thread in thread.names:
            yield from hand_back(state, ticket, trigger)
