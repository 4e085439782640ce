"""Turns, Reports and publishing."""

from typing import Final

from eventlog import events
from eventlog.arrivals import source_of
from eventlog.instants import Instant
from projections.folds.merges import note_old_merge, note_pull_request, note_push
from projections.folds.schedule import schedule_publishing
from projections.folds.tickets import change_input, folds_ticket, lift_hold, without
from projections.folds.weeks import count_first_pull_request
from projections.records import Commit, Effect, LatestReport, OpenQuestion, RunningTurn, Ticket, effect_key
from projections.working_set import WorkingSet

_REFUSALS_KEPT: Final = 100
_REPORTS_KEPT: Final = 20


@folds_ticket(events.TurnStarted)
def _turn_started(state: WorkingSet, ticket: Ticket, event: events.TurnStarted, position: int, at: Instant) -> None:
    lift_hold(ticket)
    ticket.turn = RunningTurn(number=event.turn, assignment=event.assignment, inputs=event.inputs, position=position)
    ticket.earlier_agents = ticket.agents_used
    if event.executor and event.executor not in ticket.executors_used:
        ticket.executors_used += (event.executor,)
    ticket.usage.turns, ticket.last_executor, ticket.agent = event.turn, ticket.executor, event.agent
    ticket.unattended_turns = 0 if event.attended else ticket.unattended_turns + 1
    ticket.refused_in_a_row = 0 if event.attended else ticket.refused_in_a_row
    ticket.fresh = ticket.not_before = ticket.settling_since = None
    ticket.refusals, ticket.replies_this_turn = (), 0
    state.inputs.prefetch(event.inputs)
    ticket.owes_reply |= event.attended
    for id in event.inputs:
        ticket.owes_reply |= state.inputs[id].owned and not state.inputs[id].carried
        change_input(state, ticket, id, delivered=True, carried=True)
        state.inputs[id].first_turn = state.inputs[id].first_turn or event.turn
    messages = [(input, input.trigger) for id in event.inputs if (input := state.inputs[id]).trigger]
    state.triggers.prefetch(key for _, key in messages)
    for input, key in messages:
        message = state.triggers[key]
        if input.owned:
            ticket.directors[message.account] = key
        ticket.read_unlisted |= message.is_followup and not input.listed


@folds_ticket(events.AgentIdentified)
def _identified(state: WorkingSet, ticket: Ticket, event: events.AgentIdentified, position: int, at: Instant) -> None:
    ticket.agent = event.agent


@folds_ticket(events.TurnEnded)
def _turn_ended(state: WorkingSet, ticket: Ticket, event: events.TurnEnded, position: int, at: Instant) -> None:
    if event.redeliver and ticket.turn:
        state.inputs.prefetch(ticket.turn.inputs)
        for id in ticket.turn.inputs:
            change_input(state, ticket, id, delivered=False)
    if event.outcome == "not_started" and event.cause:
        ticket.start_failure, ticket.last_trouble = event.cause.id, position
    if event.outcome == "finished":
        ticket.answers = ()
    if ticket.owes_reply:
        ticket.last_trouble = position
    ticket.turn = None


@folds_ticket(events.BudgetReached)
def _over_budget(state: WorkingSet, ticket: Ticket, event: events.BudgetReached, position: int, at: Instant) -> None:
    ticket.hold, ticket.budget = "over_budget", event.budget
    ticket.budget_limit, ticket.last_trouble = float(event.limit), position


@folds_ticket(events.ReportFiled)
def _reported(state: WorkingSet, ticket: Ticket, event: events.ReportFiled, position: int, at: Instant) -> None:
    ticket.report = LatestReport(status=event.status, summary=event.summary.id)
    ticket.reports = (*ticket.reports, position)[-_REPORTS_KEPT:]
    if event.status == "blocked" or event.status == "failed":
        ticket.hold, ticket.last_trouble = event.status, position
    # Nobody is told about progress. That is enough only while people can follow the work in a pull request.
    ticket.owes_reply &= event.status == "progress" and not ticket.pull_request


@folds_ticket(events.QuestionAsked)
def _asked(state: WorkingSet, ticket: Ticket, event: events.QuestionAsked, position: int, at: Instant) -> None:
    ticket.question = OpenQuestion(text=event.question.id, reply=event.reply)
    ticket.last_trouble = position


@folds_ticket(events.QuestionCleared)
def _cleared(state: WorkingSet, ticket: Ticket, event: events.QuestionCleared, position: int, at: Instant) -> None:
    ticket.question = None


@folds_ticket(events.CallRefused)
def _call_refused(state: WorkingSet, ticket: Ticket, event: events.CallRefused, position: int, at: Instant) -> None:
    ticket.refusals = (*ticket.refusals, position)[-_REFUSALS_KEPT:]


@folds_ticket(events.PublishingRequested)
def _requested(
    state: WorkingSet, ticket: Ticket, event: events.PublishingRequested, position: int, at: Instant
) -> None:
    ticket.publishing = position
    if event.commit is None:
        ticket.held_work, ticket.ready_turn = None, ticket.usage.turns
    schedule_publishing(state, ticket)


def _publishing_over(state: WorkingSet, ticket: Ticket, _: events.TicketEvent, position: int, at: Instant) -> None:
    ticket.publishing = ticket.held_work = None
    schedule_publishing(state, ticket)


folds_ticket(events.PublishingWithdrawn)(_publishing_over)


@folds_ticket(events.PublishingRefused)
def _refused(state: WorkingSet, ticket: Ticket, event: events.PublishingRefused, position: int, at: Instant) -> None:
    ticket.refused_in_a_row += 1
    _publishing_over(state, ticket, event, position, at)


@folds_ticket(events.CommitsPushed)
def _pushed(state: WorkingSet, ticket: Ticket, event: events.CommitsPushed, position: int, at: Instant) -> None:
    for id in event.commits:
        ticket.head = id
        commit = state.commits.get(id) or Commit(id=id, ticket=ticket.id)
        commit.pushed = commit.pushed or position
        state.commits.put(id, commit)
    note_push(state, ticket, event, position)


@folds_ticket(events.PullRequestPublished)
def _published(
    state: WorkingSet, ticket: Ticket, event: events.PullRequestPublished, position: int, at: Instant
) -> None:
    if ticket.last_pull_request is None:
        ticket.first_pull_request_at = at
        count_first_pull_request(state, ticket, at)
    ticket.pull_request = ticket.last_pull_request = event.thread
    ticket.pull_request_url, ticket.refused_in_a_row = event.url, 0
    note_pull_request(state, ticket, event, position)
    _publishing_over(state, ticket, event, position, at)


@folds_ticket(events.PullRequestClosed)
def _closed(state: WorkingSet, ticket: Ticket, event: events.PullRequestClosed, position: int, at: Instant) -> None:
    if ticket.pull_request == event.thread:
        ticket.pull_request = ticket.head = None
        ticket.closed_pull_requests += 1
        ticket.grants = ()
    # Stops that were waiting when the notice came have been decided by now.
    if event.merged and (notice := state.triggers.get(event.trigger)) and notice.merge is None:
        note_old_merge(state, notice)


@folds_ticket(events.ResolveRequested)
def _resolve(state: WorkingSet, ticket: Ticket, event: events.ResolveRequested, position: int, at: Instant) -> None:
    ticket.unresolved = (*without(ticket.unresolved, event.trigger), event.trigger)
    key = effect_key("resolve", f"{ticket.id} {event.trigger}")
    waiting = state.effects.get(key)
    effect = Effect(
        key=key,
        kind="resolve",
        place=waiting.place if waiting else position,
        revision=position,
        source=source_of(event.trigger),
        lane=key,
        ticket=ticket.id,
        trigger=event.trigger,
    )
    state.effects.put(key, effect)


@folds_ticket(events.ResolveEnded)
def _resolved(state: WorkingSet, ticket: Ticket, event: events.ResolveEnded, position: int, at: Instant) -> None:
    ticket.unresolved = without(ticket.unresolved, event.trigger)
    state.effects.put(effect_key("resolve", f"{ticket.id} {event.trigger}"), None)
