"""The daily limits count each call to the model once, whichever commands share a transaction."""

import anyio
import anyio.lowlevel
import pytest

from mandated.assessment.model import ModelRouter
from mandated.assessment.routes import Route, Routing
from mandated.commands import control
from mandated.home.folder import Home
from mandated.service.passes import running
from tests.support.home import INBOX, POLICY, Mandated
from tests.support.world import said

pytestmark = pytest.mark.anyio

MODEL = '[model]\nbase_url = "http://model.invalid"\nname = "scripted"\ncalls_per_day = {}\n'
OPEN_TO_ALL = POLICY + 'admission.messages.unlisted_addressed = "explicit"\n'


@pytest.mark.parametrize(
    ("sender", "calls_per_day", "second"),
    [("alice", 2, "no_request"), ("alice", 1, "daily_limit"), ("eve", 20, "no_request"), ("eve", 10, "daily_limit")],
)
async def test_a_call_counts_once_when_its_answer_shares_a_transaction_with_planning_the_next(
    tmp_path, monkeypatch, sender, calls_per_day, second
):
    answer = anyio.Event()

    async def route(router, cards, *_):
        await answer.wait()
        routes = tuple(Route(each.message.trigger, "ignore") for card in cards for each in card.candidates)
        return Routing(model="scripted", prompts={}, shown={}, routes=routes)

    monkeypatch.setattr(ModelRouter, "route", route)
    mandated = await anyio.to_thread.run_sync(Mandated, tmp_path, INBOX + MODEL.format(calls_per_day), OPEN_TO_ALL)
    with control.own_writer(Home(mandated.path)) as context, anyio.fail_after(60):
        async with running(context.writer, context.installation, patient=True) as service:
            await service.intake("inbox").receive([said(1, sender, "@agent hello", "1")])
            await service._pass()
            await service.intake("inbox").receive([said(2, sender, "@agent hello", "2")])
            await service._plan(may_judge=True)

            answer.set()
            await anyio.lowlevel.checkpoint()
            await service._model.start()
            await service.run_until_idle()

    decisions = await anyio.to_thread.run_sync(mandated.rows, "decisions")
    assert {each["trigger"]: each["reason"] for each in decisions} == {"inbox:1": "no_request", "inbox:2": second}
