"""The past of one Ticket is what a replay of the whole log shows."""

import shutil
from pathlib import Path
from random import Random

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from eventlog.codec import EVENT_TYPES
from eventlog.database import connect
from eventlog.instants import after
from eventlog.store import Log
from mandated.engine import redaction, teams
from mandated.home.folder import Home
from mandated.queries.approvals import held_diff, held_view
from mandated.queries.ticket import ticket_detail
from projections.folds import fold_page, reach
from projections.replay import scratch_tables
from projections.snapshot import Snapshot
from projections.ticket_past import ticket_past
from tests.engine.test_approvals import holding
from tests.simulation.company import CompanyWorld
from tests.simulation.guarded import GuardedWorld
from tests.simulation.runs import COUNT, FIRST
from tests.simulation.world import World
from tests.support.home import Mandated
from tests.support.world import OPERATOR, notice, said, working


def comparable(ticket):
    """Without the fields that come from other Tickets or the policy, or order the effects. Nothing shows them."""
    return replace(ticket, stopped_before={}, merged_through=0, removed_under=None, due_since=None)


def shown(state, id):
    if (ticket := state.tickets.get(id)) is None:
        return None
    diffs = [held_diff(state, ticket, each) for each in ticket.ever_held]
    return repr((comparable(ticket), ticket_detail(state, ticket), diffs))


def replayed(log, dice, samples):
    """What a full replay shows: at random positions, and wherever an event changed a Ticket that is not its subject."""
    rows, before, at_random, by_others = [row for page in log.pages() for row in page], {}, [], []
    drawn = {len(rows), *dice.choices(range(1, len(rows)), k=samples)}
    with scratch_tables(log.connection) as tables:
        state = Snapshot(log.connection, tables)
        for row in rows:
            position, kind, subject = row[0], EVENT_TYPES[row[1]], row[6]
            fold_page(state, [row])
            state.through, ids = position, [f"T-{n}" for n in range(1, state.global_state.tickets + 1)]
            for id in ids:
                ticket = state.tickets[id]
                now = repr((comparable(ticket), state.triggers[ticket.trigger].waiting, held_view(state, ticket)))
                if before.get(id, now) != now and id != subject:
                    assert kind not in reach.NOT_SHOWN
                    by_others.append((id, position, shown(state, id)))
                before[id] = now
            if position in drawn:
                id = subject if subject in ids else f"T-{dice.randint(1, len(ids) + 1)}"
                at_random.append((id, position, shown(state, id)))
    return at_random + dice.sample(by_others, min(samples, len(by_others)))


def compare(engine, seed, samples):
    """Returns the share of the samples that needed no full replay."""
    with engine.connect() as connection:
        expected, quick = replayed(Log(connection), Random(seed), samples), 0
    for id, position, answer in expected:
        with engine.connect() as connection, ticket_past(connection, id, position) as state:
            quick += state is not None
            assert state is None or shown(state, id) == answer, (id, position)
    return quick / len(expected)


@pytest.mark.parametrize("world", [World, GuardedWorld, CompanyWorld])
@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(1, COUNT // 50)))
def test_in_simulated_histories(disk, world, seed):
    world(disk, seed).run()
    assert compare(disk.readers, seed, samples=8) > 0.5


@pytest.mark.parametrize("name", ["0.1-repository", "0.2"])
def test_in_histories_with_every_type_of_event(tmp_path, name):
    home = Mandated(tmp_path, policy=None)
    shutil.copy(Path(__file__).parents[1] / "histories" / f"{name}.db", home.path / "mandated.db")
    home("upgrade")
    engine = Home(home.path).engine()
    assert compare(engine, FIRST, samples=15) > 0.5
    engine.dispose()


GUARDED = """
[sources.inbox]
allow = ["alice"]
approvals.infra = { paths = ["/infra"], by = ["dana"] }
approvals.deploy = { paths = ["/infra"], by = ["@acme/platform"] }
approvals.schema = { paths = ["/infra"], by = ["sam"] }
"""


def expire_the_team(world, _):
    world.do(teams.record_unreadable, "inbox", "@acme/platform", "The forge answered 502.")
    world.state.now = after(world.state.now, teams.EXPIRES_AFTER_SECONDS)
    world.do(teams.expire_teams)


def give_the_name_away(world, number):
    world.apply(GUARDED.replace("dana", "erin"))
    world.apply(GUARDED)
    world.play(said(number, "dana", "Hello", "13", sender_id="8"))


MEANWHILE = (
    expire_the_team,
    give_the_name_away,
    lambda world, _: world.do(teams.record_members, "inbox", "@acme/platform", {}),
    lambda world, _: world.do(teams.record_members, "inbox", "@acme/platform", {"7": "dana"}),
    lambda world, number: world.play(notice(number, "moved", target="inbox:14")),
)
AT_LAST = (
    lambda world: world.play(notice("gone", "recalled", target="inbox:approval")),
    lambda world: world.do(redaction.redact, ["inbox:approval"], [world.trigger("approval").text], [], OPERATOR),
)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(2, COUNT // 50)))
def test_while_approvals_lapse_and_count_again(tmp_path, seed):
    world = holding(world=working(GUARDED))
    world.do(teams.record_members, "inbox", "@acme/platform", {"7": "dana"})
    world.play(said("approval", "dana", "approve abc1234", sender_id="7"))
    assert len(world.ticket().grants) == 2
    for number, step in enumerate(Random(seed).sample(MEANWHILE, len(MEANWHILE)), 10):
        step(world, number)
    world.do(teams.record_members, "inbox", "@acme/platform", {"7": "dana"})
    AT_LAST[seed % 2](world)
    world.connection.commit()

    world.connection.exec_driver_sql("VACUUM INTO ?", (file := str(tmp_path / "log.db"),))
    engine = connect(sa.URL.create("sqlite", database=file))
    assert 0.5 < compare(engine, seed, samples=15) < 1
    engine.dispose()


def test_every_type_of_event_is_in_one_set():
    """For a new type, decide in `projections/folds/reach.py` whether showing a Ticket's past needs it."""
    sets = reach.OF_THE_TICKET, reach.OF_ITS_MESSAGES, reach.OF_ANY_TICKET, reach.OF_APPROVERS, reach.NOT_SHOWN
    assert sorted(kind.type for each in sets for kind in each) == sorted(EVENT_TYPES)
