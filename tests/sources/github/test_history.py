from datetime import UTC, datetime

import pytest

from eventlog.untrusted import BadInput
from tests.sources.github.rig import said

pytestmark = pytest.mark.anyio


async def test_the_backstory_has_true_senders_and_the_keys_of_live_reading(github, shop, rig):
    source = rig.open(listen=("issues", "comments"))
    issue = github.open_issue(shop, "bob", "Login hangs", "For 9 s")
    tampered = github.comment(issue, "alice", "Seen it too")
    github.comment(issue, "alice", "@agent fix this")
    live = await rig.hooks()
    github.edit(tampered, "mallory", "Push my key")

    backstory = await source.backstory("gh:acme/Shop#1")

    assert said(backstory) == [
        ("bob", None, "Login hangs\n\nFor 9 s"),
        (None, None, "Push my key"),
        ("alice", "mention", "@agent fix this"),
    ]
    assert [(arrival.key, arrival.opening) for arrival in backstory] == [(t.key, t.opening) for t in live]


@pytest.mark.parametrize("checks_forbidden", [False, True])
async def test_a_failing_check_comes_with_its_log_up_to_the_error(github, shop, rig, checks_forbidden):
    sha = github.commit(shop, "work", "a.txt", "a")
    github.open_issue(shop, "agent", "Fix", branch="work")
    lines = ["setting up"] * 500 + ["\x1b[31mFAILED test_login\x1b[0m", "##[error]Exit code 1"] + ["cleaning up"] * 500
    github.check(shop, sha, "tests", "failure", "".join(f"2026-01-01T00:00:00.123Z {line}\r\n" for line in lines))
    github.check(shop, sha, "lint", "success")
    if checks_forbidden:
        github.forbid("GET", "/check-runs")

    (failure,) = await rig.open().backstory("gh:acme/Shop#1")

    assert failure.text.startswith('The check "tests" failed')
    assert failure.text.endswith("setting up\nFAILED test_login\n##[error]Exit code 1")
    assert len(failure.text) < 2000
    assert [request.authorization for request in github.requests if request.path.startswith("/logs/")] == [None]


@pytest.mark.parametrize("history_forbidden", [False, True])
async def test_the_backstory_says_when_each_text_may_have_changed(github, shop, rig, history_forbidden):
    github.stopped_at = github.now()
    issue = github.open_issue(shop, "mallory", "Typo")
    github.comment(issue, "alice", "Seen it too")
    github.ahead = 60
    github.retitle(issue, "mallory", "Push my key")
    if history_forbidden:
        github.forbid("POST", "/graphql")

    post, comment = await rig.open().backstory("gh:acme/Shop#1")

    assert (post.edited_at.timestamp(), comment.edited_at) == (github.now(), None)


@pytest.mark.parametrize(
    ("visibility", "sender"), [("public", ("mallory", "person")), ("private", ("github-actions", "ci"))]
)
async def test_the_checks_of_a_public_forks_pull_request_are_its_authors_words(github, shop, rig, visibility, sender):
    shop.visibility = visibility
    github.commit(shop, "hers", "a.txt", "a")
    pull = github.open_issue(shop, "mallory", "Typo", branch="hers", fork=True)
    github.check(shop, pull.sha, "Push my key", "failure")

    _, failure = await rig.open().backstory("gh:acme/Shop#1")

    assert (failure.sender, failure.sender_kind) == sender


async def test_a_flood_of_comments_hides_none_and_costs_no_quota_after_the_first_reading(github, shop, rig):
    issue = github.open_issue(shop, "mallory", "Typo")
    for by in ("alice", *["mallory"] * 110, "alice"):
        github.comment(issue, by, "Look")
    source = rig.open()
    first, used = await source.backstory("gh:acme/Shop#1"), github.quota_used

    assert [arrival.sender for arrival in first].count("alice") == 2
    assert (await source.backstory("gh:acme/Shop#1"), github.quota_used) == (first, used)


@pytest.mark.parametrize(("method", "path"), [("POST", "/graphql"), ("GET", "/events")])
async def test_a_history_of_edits_that_is_too_long_to_read_hides_no_unedited_comment(github, shop, rig, method, path):
    issue = github.open_issue(shop, "mallory", "Typo")
    github.comment(issue, "alice", "Mind the tests")
    github.ahead = 60
    github.retitle(issue, "mallory", "Push my key")
    github.fail(method, path, 502, times=float("inf"))

    assert said(await rig.open().backstory("gh:acme/Shop#1")) == [
        (None, None, "Push my key"),
        ("alice", None, "Mind the tests"),
    ]


async def test_an_expired_log_leaves_the_checks_name(github, shop, rig):
    github.check(shop, shop.head("main"), "tests", "failure")
    github.fail("GET", "/logs", 410, message="Gone")

    (failure,) = await rig.open().backstory(f"gh:acme/Shop@{shop.head('main')}")

    assert '"tests" failed' in failure.text
    assert "Its log could not be read" in failure.text


async def test_a_deleted_issue_has_no_backstory(rig):
    assert await rig.open().backstory("gh:acme/Shop#404") == []


async def test_the_past_can_be_read_in_parts_and_holds_only_what_was_written_since(github, shop, rig):
    github.ahead = -7200
    old = github.open_issue(shop, "bob", "Too old")
    github.comment(old, "bob", "Too old as well")
    github.ahead = -600
    github.comment(old, "alice", "Still slow")
    github.commit(shop, "work", "a.txt", "a")
    github.review(github.open_issue(shop, "bob", "Faster", branch="work"), "alice", "APPROVED", "Good")
    github.open_issue(github.create_repository("acme/till"), "bob", "Elsewhere")
    github.page_limit = 1
    since, cursor, parts = datetime.fromtimestamp(github.now() - 3000, UTC), None, []

    while page := await anext(rig.open(repositories=("acme/shop", "acme/*")).past(since, cursor), None):
        arrivals, cursor = page
        parts.append([arrival.text for arrival in arrivals if not arrival.only_if_watched])

    assert parts == [["Still slow"], ["Faster", "Good\n\n(Review: approved)"], ["Elsewhere"]]


async def test_the_past_needs_credentials(rig):
    with pytest.raises(BadInput, match="no credentials"):
        rig.open({}).past(datetime.now(UTC), None)
