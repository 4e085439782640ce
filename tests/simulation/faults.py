"""Faults to plant in the product. Each takes pytest's `monkeypatch`."""

import inspect
import sys

from msgspec.structs import replace

from eventlog.events import InputAdded, MandateWithdrawn, TicketEnded
from eventlog.policy import SourcePolicy
from mandated.engine import commands
from mandated.engine.authority import approvers, gate
from mandated.engine.intake import evals, lanes, receiving, stops
from mandated.engine.work import routing, tickets, turns, visibility
from mandated.home.clock import LogClock
from mandated.maintenance.restore import carry_over
from mandated.service import passes, stops_first
from mandated.service.effects import deliveries
from mandated.service.effects.turns import Turns
from mandated.service.transaction import Transaction
from projections.folds import tickets as ticket_folds
from projections.folds.registry import FOLDS
from projections.folds.schedule import schedule_publishing


def no_events(*arguments, **keywords):
    yield from ()


def the_gate_forgets_that_a_ticket_was_stopped(patch):
    real = gate.gate
    patch.setattr(
        "mandated.engine.intake.decisions.gate", lambda it, policy: real(replace(it, newest_stopped=False), policy)
    )


def a_listed_name_is_enough_without_its_account(patch):
    patch.setattr("mandated.engine.authority.names.owns_name", lambda *_: True)


def a_rule_on_trial_starts_work(patch):
    def acting(inputs, policy, matched):
        return matched if gate.mode_for(inputs, policy) == "auto" else ()

    patch.setattr("mandated.engine.intake.decisions.acting_rules", acting)


def revalidation_always_passes(patch):
    patch.setattr("mandated.engine.authority.revalidation.revalidation_failure", lambda *_: None)


def a_message_that_is_let_go_waits_for_nothing(patch):
    patch.setattr(routing, "_requeue_if_unowned", no_events)


def the_newest_message_is_judged_first(patch):
    patch.setattr("mandated.service.evals.judge", lambda state, waiting: evals.judge(state, waiting[::-1]))


def a_restart_forgets_the_interrupted_turns(patch):
    patch.setattr(passes, "recover", no_events)


def the_channel_is_not_told_of_an_earlier_attempt(patch):
    real = deliveries.Outgoing
    patch.setattr(deliveries, "Outgoing", lambda **fields: real(**fields | {"maybe_sent": False}))


def a_stopped_ticket_stays_subscribed(patch):
    real = FOLDS[TicketEnded]

    def ended(state, event, position, at):
        real(state, event, position, at)
        if event.outcome == "stopped":
            state.edit_thread(state.tickets[event.ticket].thread).subscribers += (event.ticket,)

    patch.setitem(FOLDS, TicketEnded, ended)


def a_stop_leaves_the_process_running(patch):
    patch.setattr(Turns, "called_off", lambda self, state: [])


def the_engine_changes_a_record_behind_the_folds(patch):
    real = turns.start_turn

    def start_turn(state, id, *more):
        state.tickets[id].usage.tokens += 1
        return real(state, id, *more)

    patch.setattr("mandated.service.effects.turns.start_turn", start_turn)


def a_ticket_ends_without_letting_go(patch):
    patch.setattr(tickets, "release", no_events)


# Stops.


def skips_the_stop_check(method):
    """The commands that come from one method or decision go to the writer without `stops_first`."""

    def plant(patch):
        real = stops_first.stops_first
        patch.setattr(
            stops_first, "stops_first", lambda command: command if _origin(command) == method else real(command)
        )

    plant.__name__ = f"{method}_skips_the_stop_check"
    return plant


def _origin(command):
    """The method that made the command, or the handler's method or Engine's decision that it only wraps."""
    method = command.__qualname__.partition(".<locals>")[0]
    if method == "Runner._run":
        return inspect.getclosurevars(command).nonlocals["handler"].attempt.__qualname__
    if method.startswith("StopsFirstWriter.decide"):
        return inspect.getclosurevars(command).nonlocals["decision"].__qualname__
    return method


def no_stop_check_in(module, function):
    """Removes the call of `decide_stops` from a function that orders stops itself."""

    def plant(patch):
        def decide_stops(state):
            return no_events() if sys._getframe(1).f_code.co_name == function else stops.decide_stops(state)

        patch.setattr(f"mandated.{module}.decide_stops", decide_stops)

    plant.__name__ = f"no_stop_check_in_{function.strip('_')}"
    return plant


def a_stop_spares_what_has_its_own_time(patch):
    patch.setattr("projections.records.Cutoff.covers", lambda stop, message: message.sent_at < stop.at)


def a_late_request_is_judged_like_any_other(patch):
    patch.setattr("mandated.engine.intake.decisions.written_before_stop", lambda *_: False)


def a_late_message_joins_a_newer_ticket(patch):
    patch.setattr(routing, "_came_after_the_stop", lambda *_: False)


def a_stopped_request_can_be_reevaluated(patch):
    real = commands.reevaluation_obstacle

    def obstacle(state, decision):
        return None if "a stop followed" in (found := real(state, decision) or "") else found

    patch.setattr(commands, "reevaluation_obstacle", obstacle)


def bulk_reevaluation_overlooks_later_tickets(patch):
    patch.setattr(commands, "bulk_reevaluation_obstacle", commands.reevaluation_obstacle)


def publishing_does_not_wait_for_the_model_to_read_a_stop(patch):
    real = FOLDS[InputAdded]

    def fold(state, event, position, at):
        real(state, event, position, at)
        state.tickets.edit(event.ticket).screening = ()
        schedule_publishing(state, state.tickets[event.ticket])

    patch.setitem(FOLDS, InputAdded, fold)


# Strangers.


def public_places_count_as_private(patch):
    real = SourcePolicy.takes_followups
    patch.setattr(SourcePolicy, "takes_followups", lambda self, public: real(self, public=False))


def the_latest_opening_post_is_read(patch):
    real = Transaction.latest_opening
    patch.setattr(Transaction, "latest_opening", lambda self, thread, before: real(self, thread, self.position + 1))


def backstory_is_not_filtered(patch):
    def everything(state, ticket, thread, arrivals):
        return [(visibility.as_trigger(state, each), each.text) for each in arrivals if not each.opening]

    real = visibility.readable_backstory
    patch.setattr(
        "mandated.service.briefing.readable_backstory",
        lambda *given: [each for each in real(*given) if each[0].opening] + everything(*given),
    )


def strangers_count_as_history_left_out(patch):
    def count(state, ticket, thread, senders, before):
        return sum(n for _, n in state.count_by_sender(thread, senders._replace(anyone_in_public=True), before))

    patch.setattr(visibility, "_count_readable", count)


def a_requester_renews_the_budget(patch):
    def count(ticket, input, sign):
        real(ticket, replace(input, listed=True), sign)

    real = ticket_folds._count
    patch.setattr(ticket_folds, "_count", count)


def strangers_have_no_share_of_the_calls(patch):
    patch.setattr("mandated.service.model_calls.has_calls_left", lambda *_: True)


def a_request_waits_behind_a_flood(patch):
    patch.setattr(lanes, "_flood_ahead", lambda *_: False)


def a_request_overtakes_anything(patch):
    patch.setattr(lanes, "_flood_ahead", lambda *_: True)


# Restores, restarts and the clock.


def a_restore_carries_nothing_over(patch):
    patch.setattr(carry_over._EventCarrier, "run", no_events)


def a_restore_forgets_stops(patch):
    real = carry_over.carry_over

    def without_stops(state, old, person):
        stopped = {each.event.ticket for each in old.since if isinstance(each.event, MandateWithdrawn)}
        kept = [each for each in old.since if getattr(each.event, "ticket", None) not in stopped]
        old.since.clear()
        for each in kept:
            old.since.add(each)
        return real(state, old, person)

    patch.setattr("tests.simulation.machine.carry_over", without_stops)


def messages_from_a_lost_log_count_as_new(patch):
    patch.setattr(receiving, "in_gap", lambda *_: False)


def a_repeated_answer_is_sent(patch):
    patch.setattr("mandated.engine.work.calls.earlier_answers", lambda *_: [])


def events_take_the_time_of_the_host(patch):
    patch.setattr(LogClock, "now", lambda self: self._host())


def a_restart_forgets_the_time_of_the_log(patch):
    patch.setattr(LogClock, "load", lambda self, connection: None)


# Approvals.


def an_approval_outlasts_its_senders_right(patch):
    def every_grant(state, policy, ticket, rule, need):
        return [grant for grant in ticket.grants if approvers.covers(grant.need, need)]

    patch.setattr(approvers, "valid_grants", every_grant)


def an_approval_covers_whatever_comes_later(patch):
    patch.setattr(approvers, "covers", lambda approved, need: approved.rule == need.rule)


def people_approve_their_own_work(patch):
    patch.setattr(approvers, "_same_person", lambda one, other: False)
