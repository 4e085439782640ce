"""What people do on a real Gitea is stored once, whether it comes by webhook, by polling or by both."""

import json
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from eventlog.net import http
from eventlog.untrusted import BadInput
from sources.forge import client
from sources.gitea import timeline
from sources.port import Unauthorized
from tests.fakes.intake import until
from tests.sources.gitea.rig import next_second, signed
from tests.sources.github.rig import said

pytestmark = pytest.mark.anyio


async def both_ways(rig, *actions):
    """The new Triggers by webhook. Polling must find the same ones on its own, and each way must drop the other's."""
    known, watching = dict(rig.intake.triggers), dict(rig.intake.watching)
    polled = await rig.poll()
    assert await rig.hooks(*actions) == []
    rig.intake.triggers, rig.intake.watching = dict(known), watching
    for delivery in rig.delivered[-len(actions) :]:
        await rig.intake.receive((await rig.source.hook(*delivery)).arrivals)
    hooked = [each for key, each in rig.intake.triggers.items() if key not in known]

    def essentials(arrivals):
        return sorted((a.key, a.thread, a.sender, a.text, a.public, a.facts) for a in arrivals)

    assert essentials(hooked) == essentials(polled)
    return hooked


async def test_an_issue_from_its_request_to_its_end(rig):
    rig.add_webhook()
    await rig.start()

    number = rig.issue(rig.alice, "@agent fix it")
    comment = rig.comment(rig.mallory, number, "me too")
    rig.comment(rig.gitea.user("agent"), number, "@agent on it")
    found = await both_ways(rig, "opened", "created", "created")
    assert said(found) == [("alice", "mention", "Typo\n\n@agent fix it"), ("mallory", None, "me too")]
    assert [(each.thread, each.public) for each in found] == [(rig.thread(number), True)] * 2
    assert rig.open().read(rig.line(0)) == found[:1]

    rig.mallory.delete(f"{rig.path}/issues/comments/{comment}")
    (recall,) = await rig.hooks("deleted")
    assert (recall.notice, recall.target) == ("recalled", found[1].key)

    rig.bob.patch(f"{rig.path}/issues/{number}", state="closed")
    (closing,) = await both_ways(rig, "closed")
    assert (closing.notice, closing.sender) == ("closed", "bob")


async def test_a_label_or_an_assignment_is_a_request_only_from_the_one_who_made_it(rig):
    agent, bug = rig.label("agent"), rig.label("bug")
    rig.add_webhook()
    await rig.start()

    number = rig.issue(rig.mallory, "it is broken")
    assert await rig.hooks("opened") == []
    rig.alice.post(f"{rig.path}/issues/{number}/labels", labels=[agent])
    (request,) = await both_ways(rig, "label_updated")
    assert (request.sender, request.addressed, request.facts) == ("alice", "mention", {"request": "labeled"})

    rig.bob.post(f"{rig.path}/issues/{number}/labels", labels=[bug])
    assert await both_ways(rig, "label_updated") == []
    assert rig.source.read(rig.line()) == []

    rig.issue(rig.bob, "and this", assignees=["agent"])
    (request,) = await both_ways(rig, "assigned")
    assert (request.sender, request.facts) == ("bob", {"request": "assigned"})
    assert request.sent_at.year > 1970
    assert [each.sender for each in rig.source.read(rig.line())] == ["bob"]

    rig.alice.patch(f"{rig.path}/issues/2", assignees=["agent", "alice"])
    assert await both_ways(rig, "assigned") == []


async def test_a_pull_request_from_its_review_to_its_merge(rig):
    number, commit = rig.pull(rig.gitea.user("agent"))
    rig.add_webhook()
    rig.intake.watch(rig.thread(number), pull_request=True, head=commit)
    await rig.start()

    draft = rig.review(rig.bob, number, "PENDING", "draft", inline=["rename this"])
    assert await rig.poll() == []
    next_second()
    submitted = datetime.now(UTC).replace(microsecond=0)
    rig.bob.post(f"{rig.path}/pulls/{number}/reviews/{draft}", event="REQUEST_CHANGES", body="not yet")
    review, inline = await both_ways(rig, "reviewed")
    assert said([review, inline]) == [
        ("bob", None, "not yet\n\n(Review: changes requested)"),
        ("bob", None, "rename this\n\n(On a.txt, line 2 of the new version)\n\n~~~diff\n+two\n~~~"),
    ]
    assert min(review.sent_at, inline.sent_at) >= submitted
    assert "review_thread" in inline.facts
    assert [each.text for each in rig.source.read(rig.line())] == [review.text]

    rig.bob.post(f"{rig.path}/statuses/{commit}", state="success", context="lint")
    rig.bob.post(f"{rig.path}/statuses/{commit}", state="failure", context="tests")
    (failure,) = await both_ways(rig, None, None)
    assert (failure.sender_kind, failure.facts) == ("ci", {"commit": commit})
    assert '"tests" failed' in failure.text

    rig.review(rig.bob, number, "APPROVED")
    await merge(rig, number)
    (merged,) = await both_ways(rig, "reviewed", "closed")
    merge_commit = rig.alice.get(f"{rig.path}/branches/main")["commit"]["id"]
    assert merged.notice == "merged"
    assert merged.facts.items() >= {"merge_commit": merge_commit, "merged_by": "alice", "approved_by": "bob"}.items()


async def merge(rig, number):
    """Gitea refuses until it has checked for conflicts."""
    await until(lambda: rig.alice.http.post(f"{rig.path}/pulls/{number}/merge", json={"Do": "merge"}).is_success)


async def test_a_red_default_branch_is_a_thread_of_its_own(rig):
    rig.add_webhook()
    await rig.start(listen=("ci",))
    commit = rig.alice.get(f"{rig.path}/branches/main")["commit"]["id"]

    rig.bob.post(f"{rig.path}/statuses/{commit}", state="error", context="deploy")

    assert [each.thread for each in await both_ways(rig, None)] == [f"forge:{rig.shop.full_name}@{commit}"]


async def test_a_backlog_is_read_page_by_page_and_a_huge_comment_blocks_nothing(rig, monkeypatch):
    monkeypatch.setattr(client, "PER_PAGE", 2)
    await rig.start(repositories=(f"{rig.shop.owner}/*",))
    numbers = [rig.issue(rig.mallory, "") for _ in range(3)]
    rig.comment(rig.mallory, numbers[0], "x" * 300_000)
    for number in numbers * 2:
        rig.comment(rig.alice, number, f"@agent {number}")

    assert sorted(each.text for each in await rig.poll()) == [f"@agent {number}" for number in sorted(numbers * 2)]
    assert await rig.start(repositories=(f"{rig.shop.owner}/*",)) == []

    pages = [page async for page in rig.source.past(datetime.now(UTC) - timedelta(hours=1), None)]
    assert [len(arrivals) for arrivals, _ in pages if arrivals] == [6, 4]
    resumed = [page async for page in rig.source.past(datetime.now(UTC) - timedelta(hours=1), pages[0][1])]
    assert resumed == pages[1:]


async def test_a_text_that_is_too_large_to_fetch_hides_no_other(rig, monkeypatch):
    monkeypatch.setattr(client, "PER_PAGE", 3)
    monkeypatch.setattr(timeline, "PER_PAGE", 3)
    monkeypatch.setattr(http, "client", partial(http.client, max_bytes=50_000))
    await rig.start()
    number = rig.issue(rig.alice, "@agent fix it")
    rig.issue(rig.mallory, "x" * 60_000)
    assert len(await rig.poll()) == 1

    rig.comment(rig.mallory, number, "x" * 60_000)
    rig.comment(rig.alice, number, "stop")

    assert said(await rig.poll()) == [("alice", None, "stop")]


async def test_threads_follow_a_rename_and_a_transfer(rig):
    await rig.start()
    number = rig.issue(rig.alice, "@agent fix it")
    await rig.poll()
    owner = rig.gitea.create_organization()

    rig.gitea.admin.patch(rig.path, name="store")
    rig.gitea.admin.post(f"/repos/{rig.shop.owner}/store/transfer", new_owner=owner)
    rig.alice.post(f"/repos/{owner}/store/issues/{number}/comments", body="and this")

    *notices, comment = await rig.poll()
    assert rig.intake.renames == [(f"forge:{rig.shop.full_name}", f"forge:{owner}/store")]
    assert comment.place_id == str(rig.shop.id)
    assert f"forge:{owner}/store#{number}" in [notice.target for notice in notices]
    assert (comment.thread, comment.text) == (f"forge:{owner}/store#{number}", "and this")


async def test_a_bad_webhook_is_refused_with_its_cause(rig):
    rig.add_webhook()
    rig.open()
    rig.comment(rig.alice, rig.issue(rig.alice, ""), "@agent fix it")
    await rig.hooks("created")
    headers, body = rig.delivered[0]
    incomplete = json.dumps({name: part for name, part in json.loads(body).items() if name != "repository"}).encode()

    for error, cause, delivery in [
        (Unauthorized, "is missing", (headers | {"x-hub-signature-256": "sha256="}, body)),
        (Unauthorized, "the same secret", (headers, body + b" ")),
        (Unauthorized, "sends a form", (headers, b"payload=" + body)),
        (BadInput, "X-Gitea-Event is missing", ({"x-hub-signature-256": headers["x-hub-signature-256"]}, body)),
        (BadInput, "truncated", signed("issue_comment", body[:50])),
        (BadInput, "`repository`", signed("issue_comment", incomplete)),
        (BadInput, "not that of the event", signed("issues", body.replace(b'"created"', b'"edited"', 1))),
    ]:
        with pytest.raises(error, match=cause):
            await rig.source.hook(*delivery)


async def test_a_wrong_token_is_named_and_loses_nothing(rig):
    number, _ = rig.pull(rig.alice)
    rig.add_webhook()
    await rig.start()
    wrong = rig.environ | {"TOKEN": "0" * 40}
    await rig.start(failing=True, environ=wrong)
    assert "the token in $TOKEN is wrong" in rig.intake.failure

    rig.review(rig.bob, number, "COMMENT", "@agent see below", inline=["this line"])
    assert [each.sender for each in await rig.hooks("reviewed")] == ["bob"]
    unpolled = await rig.open(wrong, poll_seconds=0).hook(*rig.delivered[-1])
    assert len(unpolled.arrivals) == 1
    assert "the token in $TOKEN is wrong" in unpolled.rejected[0]

    assert "this line\n\n(On a.txt, line 2 of the new version)\n\n~~~diff\n+two\n~~~" in [
        each.text for each in await rig.start()
    ]
