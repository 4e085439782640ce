"""Gitea's times are whole seconds, so only ids can order a stop and a request that follow each other closely."""

import pytest

from tests.sources.gitea.rig import next_second
from tests.support.world import World

pytestmark = pytest.mark.anyio


async def in_one_second(rig, *texts):
    """Alice's comments on a new issue, as the webhooks bring them. A busy machine may need several attempts."""
    rig.add_webhook()
    await rig.start()
    for _ in range(20):
        number = rig.issue(rig.bob, "a typo")
        rig.intake.watch(rig.thread(number))
        next_second()
        for text in texts:
            rig.comment(rig.alice, number, text)
        found = {each.text: each for each in await rig.hooks(*["created"] * len(texts))}
        if len({each.sent_at for each in found.values()}) == 1:
            return [found[text] for text in texts]
    pytest.fail("Gitea never took all comments in one second")


async def test_a_stop_that_arrives_first_covers_only_the_request_before_it(rig):
    before, stop, after = await in_one_second(rig, "@agent add a timeout", "@agent stop", "@agent add a retry")
    world = World('sources.forge = { allow = ["alice"] }')

    for message in (stop, before, after):
        world.play(message)

    assert [each[1:] for each in world.decisions()[1:]] == [("ignore", "withdrawn"), ("accept", "T-1")]


async def test_an_id_does_not_order_a_mention_that_an_edit_added(rig):
    number = rig.issue(rig.bob, "a typo")
    rig.intake.watch(rig.thread(number))
    comment = rig.comment(rig.alice, number, "thanks")
    rig.add_webhook()
    await rig.start()
    rig.edit(rig.alice, comment, "@agent stop")

    assert [(each.sender, each.sequence) for each in await rig.hooks("edited")] == [("alice", None)]
