"""Polling when the host's clock and GitHub's disagree. `github.ahead = -600` puts the host ten minutes ahead."""

from datetime import timedelta

import msgspec
import pytest

from sources.forge.cursor import Cursor
from tests.fakes.github.server import signed

pytestmark = pytest.mark.anyio


def texts(triggers):
    return [trigger.text for trigger in triggers]


@pytest.mark.parametrize("ahead", [-600, 600])
@pytest.mark.parametrize("entry", ["acme/shop", "acme/*"])
async def test_the_first_start_is_dated_by_githubs_clock(github, shop, rig, as_app, ahead, entry):
    github.ahead = ahead - 30
    github.open_issue(shop, "alice", "@agent before")
    github.ahead = ahead
    found = await rig.start(repositories=(entry,), **as_app)

    github.open_issue(shop, "alice", "@agent after")

    assert texts(found + await rig.poll()) == ["@agent after"]


async def test_a_first_start_that_gets_no_answer_is_dated_once_there_is_one(github, shop, rig):
    github.ahead = -600
    github.fail("GET", "/user", None, times=4)
    await rig.start(failing=True)
    github.open_issue(shop, "alice", "@agent fix this")

    assert texts(await rig.start()) == ["@agent fix this"]


async def test_a_repository_that_turns_up_later_is_dated_by_githubs_clock(github, shop, rig):
    github.ahead = -600
    await rig.start(repositories=("acme/*",))
    github.open_issue(github.create_repository("acme/till"), "alice", "@agent fix this")

    assert texts(await rig.start(repositories=("acme/*",))) == ["@agent fix this"]


async def test_a_cursor_that_lies_in_the_future_is_set_back(github, shop, rig):
    await rig.start()
    cursor = Cursor.decode(rig.intake.stored_cursor)
    future = cursor.entries["acme/shop"] + timedelta(minutes=10)
    positions = {shop.id: {"name": shop.name, "floor": future, "newest": future}}
    rig.intake.stored_cursor = msgspec.json.encode({"entries": {"acme/shop": future}, "positions": positions}).decode()
    await rig.start()

    github.open_issue(shop, "alice", "@agent fix this")

    assert texts(await rig.poll()) == ["@agent fix this"]


async def test_a_stop_before_a_second_request_is_read_though_the_host_is_ahead(github, shop, rig):
    await rig.start()
    issue = github.open_issue(shop, "bob", "Bug")
    github.comment(issue, "alice", "@agent fix this")
    await rig.poll()
    watched = rig.intake.watching["gh:acme/Shop#1"]
    rig.intake.watching[watched.thread] = msgspec.structs.replace(watched, since=watched.since + timedelta(hours=1))
    github.ahead = 600
    github.open_issue(shop, "bob", "Time passes")
    await rig.poll()

    github.comment(issue, "alice", "stop")
    github.comment(issue, "alice", "@agent do it another way")

    assert texts(await rig.poll()) == ["stop", "@agent do it another way"]


async def test_one_old_webhook_does_not_make_polling_read_what_is_older_than_the_first_start(github, shop, rig):
    github.ahead = -90 * 86_400
    github.open_issue(shop, "alice", "@agent 90 days ago")
    await rig.intake.receive((await rig.open(poll_seconds=0).hook(*signed(*github.events[-1]))).arrivals)
    for github.ahead in (-60 * 86_400, -60):
        github.open_issue(shop, "alice", "@agent too old")
    github.ahead = 0
    github.open_issue(shop, "alice", "@agent its webhook was lost")

    assert texts(await rig.start()) == ["@agent its webhook was lost"]
