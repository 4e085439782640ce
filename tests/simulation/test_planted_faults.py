"""A simulation that finds nothing proves something only if it would have."""

import pytest
from msgspec.structs import replace

from eventlog.events import TicketEnded
from mandated.engine.authority import gate, senders
from mandated.engine.intake import evals
from mandated.engine.work import routing, tickets, turns
from mandated.service import passes
from mandated.service.effects import deliveries
from mandated.service.effects.turns import Turns
from projections.folds.registry import FOLDS
from tests.simulation import referee
from tests.simulation.world import World


def no_events(*arguments, **keywords):
    yield from ()


def the_gate_forgets_that_a_ticket_was_stopped(patch):
    real = gate.gate
    patch.setattr(
        "mandated.engine.intake.decisions.gate", lambda it, policy: real(replace(it, newest_stopped=False), policy)
    )


def a_listed_name_is_enough_without_its_account(patch):
    patch.setattr(senders, "is_listed", lambda state, policy, trigger: bool(senders.list_entry(policy, trigger)))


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

    def start_turn(state, id, prompts):
        state.tickets[id].usage.tokens += 1
        return real(state, id, prompts)

    patch.setattr("mandated.service.effects.turns.start_turn", start_turn)


def a_ticket_ends_without_letting_go(patch):
    patch.setattr(tickets, "release", no_events)


FAULTS = {
    the_gate_forgets_that_a_ticket_was_stopped: referee.GATE,
    a_listed_name_is_enough_without_its_account: referee.GATE,
    a_rule_on_trial_starts_work: referee.MANDATE,
    revalidation_always_passes: referee.MANDATE,
    a_message_that_is_let_go_waits_for_nothing: referee.NOT_LOST,
    a_ticket_ends_without_letting_go: referee.NOT_LOST,
    a_restart_forgets_the_interrupted_turns: referee.NOT_LOST,
    the_newest_message_is_judged_first: referee.IN_ORDER,
    the_channel_is_not_told_of_an_earlier_attempt: referee.ONCE,
    a_stopped_ticket_stays_subscribed: referee.STOP,
    a_stop_leaves_the_process_running: referee.STOP,
    the_engine_changes_a_record_behind_the_folds: referee.REBUILT,
}


@pytest.mark.parametrize(("plant", "promise"), FAULTS.items(), ids=[plant.__name__ for plant in FAULTS])
def test_a_planted_fault_is_found(disk, monkeypatch, plant, promise):
    plant(monkeypatch)

    first_findings = (broken[0][0] for seed in range(200) if (broken := World(disk, seed).run().broken))

    assert promise in first_findings
