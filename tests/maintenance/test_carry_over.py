"""Carrying a log over a backup of it, without a home."""

from itertools import pairwise

import pytest

from eventlog.backup_file import open_backup
from eventlog.schema import cursors
from eventlog.store import Log
from mandated.audit.verify.database import verify_log
from mandated.engine import commands
from mandated.maintenance.restore.carry_over import carry_over
from mandated.maintenance.restore.replaced_log import read_replaced
from mandated.service.transaction import Transaction
from projections.folds import fold_page
from projections.tables import LIVE
from projections.working_set import WorkingSet
from tests.histories.make import HERE
from tests.support.world import OPERATOR, World, notice, said


def backup_of(log, position):
    world = World(policy=None)
    rows = log.page(0, position)
    texts = log.connection.exec_driver_sql("SELECT id, salt, body FROM texts").all()
    world.connection.exec_driver_sql("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", list(rows))
    if texts:
        world.connection.exec_driver_sql("INSERT INTO texts VALUES (?, ?, ?)", list(map(tuple, texts)))
    fold_page(WorkingSet(world.connection, LIVE), rows)
    world.state = Transaction(world.connection, world.setting)
    world.state.now = log.read(log.head().position).at
    return world


def restored(log, position):
    world = backup_of(log, position)
    carry_over(world.state, read_replaced(log, world.state.log), OPERATOR)
    world.connection.commit()
    assert verify_log(world.state.log, decisions=True).problem is None
    return world


def standing(ticket):
    return ticket.phase, ticket.outcome, ticket.usage, ticket.due_inputs, len(ticket.unsent), ticket.threads


@pytest.mark.parametrize("history", sorted(HERE.glob("?.?.db")), ids=lambda path: path.stem)
def test_from_a_backup_at_any_point_of_a_history_its_tickets_end_up_where_they_were(history):
    with open_backup(history) as connection:
        log = Log(connection)
        rows = log.page(0)
        original = backup_of(log, len(rows)).state
        # A backup from later on would need words that the history has erased.
        end = original.triggers["inbox:14"].position
        between_commands = [one[0] for one, next in pairwise(rows[:end]) if one[3] != next[3]]
        for position in between_commands[::2]:
            state = restored(log, position).state
            for id in (f"T-{number + 1}" for number in range(state.global_state.tickets)):
                assert standing(state.tickets[id]) == standing(original.tickets[id]), position
            assert state.global_state.policy == original.global_state.policy
            assert not any(trigger.queue for trigger in state.triggers.find(LIVE.triggers.select))


@pytest.mark.parametrize("history", sorted(HERE.glob("?.?.db")), ids=lambda path: path.stem)
def test_the_same_is_carried_over_if_no_record_stays_in_the_cache(history, monkeypatch):
    def stories():
        with open_backup(history) as connection:
            log = Log(connection)
            rows = log.page(0, backup_of(log, log.head().position).state.triggers["inbox:14"].position)
            between_commands = [one[0] for one, next in pairwise(rows) if one[3] != next[3]]
            logs = (restored(log, position).state.log for position in between_commands[::8])
            return [[(row[1], row[6]) for row in each.page(0)] for each in logs]

    with_cache = stories()
    monkeypatch.setattr("mandated.maintenance.restore.on_disk._BETWEEN_FLUSHES", 1)
    monkeypatch.setattr("mandated.service.transaction.Transaction.max_cached", 0)
    monkeypatch.setattr("projections.snapshot._MAX_POLICIES", 1)

    assert stories() == with_cache != []


def test_recalls_carry_over_even_if_they_overtook_their_message():
    world = World()
    world.receive(said(1, "alice", "@agent never mind"))
    position = world.state.position
    world.receive(notice(2, "recalled", target="inbox:1"), notice(3, "recalled", target="inbox:4"))

    world = restored(world.state.log, position)
    world.do(commands.resume, OPERATOR)
    world.play(said(4, "alice", "@agent nor this"))

    assert world.decisions() == [("1", "ignore", "withdrawn"), ("4", "ignore", "withdrawn")]


def test_a_source_that_was_first_read_after_the_backup_keeps_its_place():
    world = World()
    world.connection.execute(cursors.insert().values(source="gh", cursor="page 7"))
    world = restored(world.state.log, world.state.position)
    assert world.connection.execute(cursors.select()).one().cursor == "page 7"
