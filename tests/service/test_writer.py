import anyio
import anyio.lowlevel
import pytest
import sqlalchemy as sa

from eventlog.instants import after
from mandated.commands import control
from mandated.engine import commands
from mandated.engine.intake.evals import judge
from mandated.engine.intake.receiving import receive
from mandated.engine.state import Refused, Unknown
from mandated.engine.work.replies import tell_requester
from mandated.home.folder import Home
from mandated.service.effects import queue
from tests.support.home import message
from tests.support.world import OPERATOR, said


def together(mandated, *commands, rounds_apart=0):
    """What each command gave or raised, and the number of commits."""
    outcomes, commits = {}, []

    async def submit(number, command):
        for _ in range(number * rounds_apart):
            await anyio.lowlevel.checkpoint()
        try:
            outcomes[number] = await context.writer.submit(command)
        except Exception as error:
            outcomes[number] = error

    async def all_at_once():
        async with anyio.create_task_group() as group:
            for each in enumerate(commands):
                group.start_soon(submit, *each)

    with control.own_writer(Home(mandated.path)) as context:
        sa.event.listen(context.writer._connection, "commit", commits.append)
        anyio.run(all_at_once)
    return [outcomes[number] for number in range(len(commands))], len(commits)


def store(id):
    return lambda state: state.run(receive(state, [said(id, "bob", "hm")])).stored


def test_commands_that_wait_together_share_a_commit_and_see_each_other(each_database):
    def refused(state):
        state.run(commands.stop(state, "T-1", OPERATOR))

    (first, refusal, second, repeat), commits = together(each_database, store(1), refused, store(2), store(1))

    assert (first, type(refusal), second, repeat, commits) == (1, Unknown, 1, 0, 1)


def test_a_commit_waits_for_commands_that_keep_arriving_but_not_for_ever(each_database):
    few = together(each_database, *map(store, range(10)), rounds_apart=1)
    outcomes, commits = together(each_database, *map(store, range(10, 110)), rounds_apart=1)

    assert few == ([1] * 10, 1)
    assert (outcomes, commits > 1) == ([1] * 100, True)


@pytest.mark.parametrize("error", [RuntimeError("a fault"), Refused("too late")])
def test_a_command_that_fails_halfway_leaves_nothing_and_spoils_no_other(each_database, error):
    def half(state):
        store(2)(state)
        state.flush()
        raise error

    assert together(each_database, store(1), half, store(3))[0] == [1, error, 1]
    assert [trigger["key"] for trigger in each_database.rows("triggers")] == ["inbox:1", "inbox:3"]
    each_database("verify")
    each_database("rebuild", "--check")


def test_a_failed_reply_backs_off_and_holds_up_only_its_own_ticket_and_thread(each_database):
    (each_database.path / "inbox.replies.jsonl").mkdir()
    each_database.run(message(1, 1, "alice", "@agent a"))

    def after_seconds(seconds):
        def due(state):
            now, state.now = state.now, after(state.now, seconds)
            found, state.now = queue.due(state, "reply", 9, source="inbox"), now
            return [effect.lane for effect in found]

        return due

    def queue_more(state):
        state.run(receive(state, [said(2, "alice", "@agent b", "2")]))
        state.run(judge(state, [state.triggers["inbox:2"]]))
        state.run(event for event in [tell_requester(state.tickets["T-1"], "result", "Done.")])

    _, long_ago, later = together(each_database, queue_more, after_seconds(-60), after_seconds(6))[0]
    assert long_ago == ["T-2 inbox:2"]
    assert later == ["T-1 inbox:1", "T-2 inbox:2", "T-1 inbox:1"]


def test_back_off_doubles_up_to_its_limit():
    assert [queue.REPLIES.seconds(n) for n in (1, 2, 3, 7, 10_000)] == [5, 10, 20, 300, 300]
    assert [queue.OTHERS.seconds(n) for n in (1, 2, 6)] == [2, 4, 60]
