"""Starting and ending an Executor's turns."""

from collections.abc import Generator

from eventlog import events
from eventlog.vocabulary import TurnOutcome
from mandated.engine.state import Events, State
from mandated.engine.work.budgets import describe, put_on_hold, used_up
from mandated.engine.work.replies import HOLD_MESSAGES, tell_requester
from mandated.engine.work.routing import assign, release
from mandated.engine.work.spending import apply_limits, tokens_spent
from mandated.engine.work.tickets import cancel_turn
from mandated.engine.work.visibility import no_longer_admitted
from projections.records import RunningTurn, Ticket


def start_turn(
    state: State, id: str, prompts: dict[str, str], agent: events.Agent | None = None
) -> Generator[events.Event, None, RunningTurn | None]:
    """Returns the turn, unless none is due any more."""
    ticket, limit = state.tickets[id], state.installation.budgets.unattended_turns
    if ticket.turn_due and ticket.due_inputs:
        yield from release(
            state, ticket, [input for input in state.due_inputs(ticket) if no_longer_admitted(state, ticket, input)]
        )
    if not ticket.turn_due or state.global_state.paused:
        return None
    yield from apply_limits(state, [ticket])
    if ticket.spending_hold:
        return None
    attended = ticket.urgent_inputs > 0 or ticket.fresh not in (None, "recovered")
    if not attended and ticket.unattended_turns >= limit:
        yield from put_on_hold(ticket, "loop", limit)
        return None
    # `end_turn` does not check the budgets if the turn put the Ticket on hold or ended it.
    renewed = ticket.urgent_from_listed or ticket.fresh == "retried"
    if not renewed and (spent := used_up(ticket, state.installation.budgets)):
        yield from put_on_hold(ticket, *spent)
        return None
    yield events.TurnStarted(
        ticket=id,
        assignment=ticket.assignment,
        turn=ticket.usage.turns + 1,
        inputs=tuple(input.id for input in state.due_inputs(ticket)) if ticket.due_inputs else (),
        attended=attended,
        prompts=prompts or None,
        configuration=state.global_state.configuration,
        executor=ticket.executor,
        agent=agent,
    )
    return ticket.turn


def is_running(ticket: Ticket, turn: int) -> bool:
    return ticket.turn is not None and ticket.turn.number == turn


def in_force(ticket: Ticket, turn: int) -> bool:
    """Whether the turn may still act for the Ticket. A process can outlast its Assignment."""
    running = ticket.turn
    return running is not None and running.number == turn and ticket.live and running.assignment == ticket.assignment


def end_turn(
    state: State, id: str, turn: int, ending: TurnOutcome, cause: str | None, is_public: bool = False
) -> Events:
    ticket, budgets = state.tickets[id], state.installation.budgets
    if not is_running(ticket, turn):
        return
    if ending == "interrupted":
        yield from _interrupt(state, ticket, turn)
        return
    if not in_force(ticket, turn):
        yield events.TurnEnded(ticket=id, turn=turn, outcome="cancelled" if ending == "not_started" else ending)
        return
    if ending == "finished":
        yield events.TurnEnded(ticket=id, turn=turn, outcome=ending)
        if not ticket.held and (spent := used_up(ticket, budgets)):
            yield from put_on_hold(ticket, *spent)
        return
    why = state.keep(describe("minutes", budgets.minutes_per_turn) if ending == "timed_out" else cause or ending)
    yield events.TurnEnded(ticket=id, turn=turn, outcome=ending, cause=why, redeliver=True)
    if ending == "not_started" and is_public:
        yield tell_requester(ticket, "attention", f"{id} could not be started, and waits for an operator's retry.", why)
        return
    if ending == "not_started":
        # The cause can name paths, hosts and repositories, so it is for operators only.
        words = f"{id} could not be started. An operator can see why with `mandated ticket {id}`, and retry it."
        yield tell_requester(ticket, "attention", words)
        return
    already_told = ticket.hold == "failed"
    yield events.ReportFiled(ticket=id, assignment=ticket.assignment, status="failed", summary=why, by_host=True)
    if ending == "timed_out":
        yield from put_on_hold(ticket, "minutes", budgets.minutes_per_turn)
    elif not already_told:
        yield tell_requester(ticket, "attention", HOLD_MESSAGES["failed"].format(id), why)


def spend(state: State, id: str, turn: int, tokens: int, output: int | None = None) -> Events:
    ticket, limit = state.tickets[id], state.installation.budgets.tokens_per_ticket
    # A turn that was just cancelled still reports the request that it had under way.
    if tokens <= 0 or turn != ticket.usage.turns:
        return
    output = output and min(max(output, 0), tokens)
    yield tokens_spent(state, ticket, tokens, output)
    yield from apply_limits(state, list(state.running_tickets()))
    if is_running(ticket, turn) and ticket.usage.tokens - ticket.usage_at_renewal.tokens >= limit:
        # An agent can go on spending after the Report that ended its Ticket.
        at_work = in_force(ticket, turn)
        yield from cancel_turn(ticket, redeliver=at_work)
        if at_work:
            yield from put_on_hold(ticket, "tokens", limit)


def recover(state: State) -> Events:
    """Interrupt every turn that the log has as running. It died with the previous process."""
    for ticket in state.running_tickets():
        if ticket.turn:
            yield from _interrupt(state, ticket, ticket.turn.number)


def _interrupt(state: State, ticket: Ticket, turn: int) -> Events:
    """The turn was lost through no fault of the agent's, so the Ticket continues under a new Assignment."""
    continues = in_force(ticket, turn)
    yield events.TurnEnded(ticket=ticket.id, turn=turn, outcome="interrupted", redeliver=continues)
    if continues:
        yield assign(state, ticket, "recovered")
        yield events.InputAdded(ticket=ticket.id, kind="recovery")
