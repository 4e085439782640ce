"""What the runner does for every kind of effect."""

import anyio
import pytest

from mandated.commands import control
from mandated.home.folder import Home
from mandated.home.repositories import Destination
from mandated.service.effects import queue
from mandated.service.effects.runner import Attempt, Handler, Runner
from mandated.service.jobs import Jobs
from mandated.service.stops_first import StopsFirstWriter
from projections.queries import effect_queue
from sources.port import Later, SourceError, Undeliverable
from tests.support.home import INBOX, Mandated, command_executor, message

SECRET = "s3cr3t-of-the-inbox"


class Failing(Handler):
    """Takes the turn that is queued, and fails in the given way."""

    kind = "turn"
    refusals = (Undeliverable,)
    error = None
    given_up = None

    def due(self, state):
        return queue.due(state, "turn", 1, executor="default")

    def attempt(self, state, effect):
        async def perform():
            raise self.error

        async def give_up(cause):
            self.given_up = cause

        return Attempt(effects=[effect], doing="testing", perform=perform, give_up=give_up)


def one_try(mandated, error):
    """The cause it was given up with, its failures and recorded error, and whether it is still due."""

    async def run(context):
        writer = StopsFirstWriter(context.writer)
        async with anyio.create_task_group() as group:
            jobs = Jobs(group, lambda: None)
            handler = Failing(writer, context.installation, jobs)
            handler.error, runner = error, Runner(writer, jobs, [handler])
            runner.start(plan := await writer.submit(runner.plan))
        assert (jobs.error, handler.running) == (None, [])
        tries = await writer.submit(lambda state: effect_queue.tries_of(state, plan.due[0][1]))
        return handler.given_up, tries.failures, tries.error, bool(await writer.submit(handler.due))

    with control.own_writer(Home(mandated.path)) as context:
        return anyio.run(run, context)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (SourceError(f"bad token {SECRET}"), (None, 1, "bad token [secret]", False)),
        (Later(60), (None, 0, None, False)),
        (Undeliverable(f"never with {SECRET}"), ("never with [secret]", 0, None, True)),
    ],
    ids=["retried", "deferred", "given up"],
)
def test_a_new_handler_is_retried_deferred_and_given_up_by_the_runner(tmp_path, monkeypatch, error, expected):
    monkeypatch.setenv("T", SECRET)
    monkeypatch.setattr(queue, "OTHERS", queue.BackOff(60, 60))
    mandated = Mandated(tmp_path, INBOX + 'token_env = "T"\n')
    mandated.run(message(1, 1, "alice", "@agent fix it"))

    assert one_try(mandated, error) == expected


@pytest.mark.parametrize(("error", "tries"), [(SourceError("down"), 3), (RuntimeError("a bug"), 1)])
def test_preparing_a_turn_is_tried_three_times_if_the_source_fails(tmp_path, monkeypatch, error, tries):
    asked = []

    async def repository(self):
        asked.append(self)
        raise error

    monkeypatch.setattr(Destination, "repository", repository)
    monkeypatch.setattr(queue, "OTHERS", queue.BackOff(0, 0))
    mandated = Mandated(tmp_path, INBOX + command_executor("pass", tmp_path))
    mandated.run(message(1, 1, "alice", "@agent fix it"))

    assert len(asked) == tries
    assert "could not be started" in mandated.rows("replies")[-1]["text"]


@pytest.mark.parametrize(("patience", "order"), [(60, ["reply", "turn"]), (0.01, ["turn", "reply"])])
def test_a_turn_lets_the_acknowledgement_go_first_but_not_for_long(tmp_path, monkeypatch, patience, order):
    ended, real = [], Runner._try

    async def noted(self, handler, attempt):
        if handler.kind == "turn":
            ended.append("turn")
        while "turn" not in ended and order[0] == "turn":
            await anyio.sleep(0.01)
        await real(self, handler, attempt)
        if handler.kind == "reply":
            ended.append("reply")

    monkeypatch.setattr(Runner, "_try", noted)
    monkeypatch.setattr("mandated.service.effects.runner._REPLIES_FIRST_SECONDS", patience)
    Mandated(tmp_path, INBOX + command_executor("pass", tmp_path)).run(message(1, 1, "alice", "@agent fix it"))

    assert ended[:2] == order


def test_the_services_writer_decides_a_waiting_stop_before_any_command_and_the_plain_one_does_not(tmp_path):
    mandated = Mandated(tmp_path, INBOX)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    mandated.ingest(message(2, 1, "alice", "stop"))

    def outcome(state):
        return state.tickets["T-1"].outcome

    with control.own_writer(Home(mandated.path)) as context:
        assert anyio.run(context.writer.submit, outcome) is None
        assert anyio.run(StopsFirstWriter(context.writer).submit, outcome) == "stopped"
