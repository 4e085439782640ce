import asyncio
from datetime import UTC, datetime

import pytest

from sources.port import Later, Outgoing, SourceError, Undeliverable
from tests.fakes.github.server import TOKEN
from tests.sources.github.rig import ENVIRON

pytestmark = pytest.mark.anyio

BODY = "<!-- mandated:k-1 -->\n\nOn it."


def reply(thread="gh:acme/Shop#1", **changes):
    fields = {"key": "k-1", "ticket": "T-1", "purpose": "answer", "text": "On it.", "queued_at": datetime.now(UTC)}
    return [Outgoing(thread=thread, **fields | changes)]


def bodies(comments):
    return [comment.body for comment in comments]


@pytest.fixture
def issue(github, shop):
    return github.open_issue(shop, "alice", "Bug")


@pytest.fixture
def pull(github, shop):
    github.commit(shop, "work", "a.txt", "a")
    return github.open_issue(shop, "agent", "Fix", branch="work")


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("status", [500, None])
async def test_a_write_with_no_good_answer_ends_as_one_comment(github, rig, issue, status, stored):
    github.page_limit = 1
    github.comment(issue, "bob", "First page")
    github.fail("POST", "/comments", status, after_storing=stored)
    with pytest.raises(SourceError):
        await rig.open().channel.send(reply())

    await rig.open().channel.send(reply(maybe_sent=True))

    assert bodies(issue.comments) == ["First page", BODY]


async def test_a_new_process_waits_for_a_write_that_its_forerunner_left_under_way(github, rig, issue):
    unsure = reply(maybe_sent=True)
    asyncio.get_running_loop().call_later(0.1, github.comment, issue, "agent", BODY)

    await rig.open(write_seconds=0.05).channel.send(unsure)

    assert bodies(issue.comments) == [BODY]


async def test_a_marker_in_someone_elses_comment_suppresses_nothing(github, rig, issue):
    github.comment(issue, "mallory", BODY)

    await rig.open().channel.send(reply(maybe_sent=True))

    assert [comment.user.login for comment in issue.comments] == ["mallory", "agent"]


async def test_a_write_follows_a_rename_and_a_transfer_as_a_write(github, shop, rig, issue):
    github.rename(shop, "acme/store")
    moved = github.transfer(issue, "alice", github.create_repository("acme/till"))

    await rig.open().channel.send(reply() + reply(maybe_sent=True))

    assert bodies(moved.comments) == [BODY]
    assert [request.status for request in github.requests if request.method == "POST"] == [307, 404, 201]


@pytest.mark.parametrize("status", [301, 307])
async def test_a_redirected_write_stays_a_write(github, shop, rig, issue, status):
    there = github.open_issue(shop, "alice", "There")
    github.fail(
        "POST", "/1/comments", status, headers={"Location": f"{github.api_url}/repos/acme/Shop/issues/2/comments"}
    )

    await rig.open().channel.send(reply())

    assert bodies(there.comments) == [BODY]


async def test_an_answer_lands_once_in_its_review_thread(github, rig, pull):
    (first,) = github.review(pull, "alice", "COMMENTED", inline=["Why?"])
    facts = {"review_thread": str(first.id)}

    await rig.open().channel.send(reply(in_reply_to=facts) + reply(in_reply_to=facts, maybe_sent=True))

    assert [(comment.body, comment.parent) for comment in pull.inline[1:]] == [(BODY, first)]
    assert pull.comments == []


async def test_an_answer_to_a_deleted_review_thread_goes_to_the_conversation(rig, pull):
    facts = {"review_thread": "404"}

    await rig.open().channel.send(reply(in_reply_to=facts) + reply(in_reply_to=facts, maybe_sent=True))

    assert bodies(pull.comments) == [BODY]


async def test_a_reply_about_the_default_branch_is_a_comment_on_the_commit(shop, rig):
    thread = f"gh:acme/Shop@{shop.head('main')}"

    await rig.open().channel.send(reply(thread) + reply(thread, maybe_sent=True))

    assert bodies(shop.commit_comments) == [BODY]


async def test_resolving_finds_its_thread_on_any_page_and_a_repeat_is_harmless(github, rig, pull):
    comments = github.review(pull, "alice", "COMMENTED", inline=["One", "Two", "Three"])
    github.page_limit = 2
    channel = rig.open().channel

    for facts in ({"review_thread": str(comments[2].id)},) * 2 + ({"review_thread": "404"}, {}):
        await channel.resolve("gh:acme/Shop#1", facts)

    assert [comment.resolved for comment in comments] == [False, False, True]


@pytest.mark.parametrize("trouble", ["repository gone", "pull request gone", "not allowed"])
async def test_a_review_thread_that_can_never_be_resolved_is_undeliverable(github, rig, pull, trouble):
    thread = {"repository gone": "gh:acme/gone#1", "pull request gone": "gh:acme/Shop#404"}.get(
        trouble, "gh:acme/Shop#1"
    )
    if trouble == "not allowed":
        github.forbid("POST", "/graphql")

    with pytest.raises(Undeliverable):
        await rig.open().channel.resolve(thread, {"review_thread": "1"})


async def test_a_resolution_that_may_yet_succeed_is_an_ordinary_failure(github, rig, pull):
    github.fail("POST", "/graphql", 401)

    with pytest.raises(SourceError) as failure:
        await rig.open().channel.resolve("gh:acme/Shop#1", {"review_thread": "1"})

    assert not isinstance(failure.value, Undeliverable)


async def test_a_long_text_is_cut_to_what_github_takes_and_says_so(rig, issue):
    await rig.open().channel.send(reply(text="@a <b " * 20_000))

    assert issue.comments[0].body.endswith("the text is longer than a comment may be.)")


@pytest.mark.parametrize(
    ("status", "message", "headers", "seconds"),
    [
        (403, "API rate limit exceeded", {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 2_000_000_900}, 900),
        (429, "Too many requests", {"Retry-After": 30}, 30),
        (403, "You have exceeded a secondary rate limit", {}, 60),
    ],
)
async def test_a_rate_limit_defers_every_request(github, rig, issue, status, message, headers, seconds):
    github.stopped_at = 2_000_000_000
    github.fail("POST", "/comments", status, message=message, headers=headers)
    channel = rig.open().channel
    with pytest.raises(Later) as later:
        await channel.send(reply())
    made = len(github.requests)

    with pytest.raises(Later):
        await channel.send(reply(maybe_sent=True))

    assert (later.value.seconds, len(github.requests)) == (seconds, made)


async def test_a_missing_permission_is_a_failure_that_names_it(github, rig, issue):
    github.fail(
        "POST", "/comments", 403, message="Not accessible", headers={"X-Accepted-GitHub-Permissions": "issues=write"}
    )

    with pytest.raises(SourceError, match=r"Not accessible \(it needs issues=write\)"):
        await rig.open().channel.send(reply())


async def test_a_redirect_to_another_host_is_not_followed(github, rig, issue):
    github.fail("POST", "/comments", 307, headers={"Location": f"{github.storage_url}/elsewhere"})

    with pytest.raises(SourceError, match="the token goes only to `api_url`"):
        await rig.open().channel.send(reply())

    assert "/elsewhere" not in [request.path for request in github.requests]


async def test_a_persons_token_is_never_used_to_write(github, rig, issue):
    github.tokens[TOKEN] = (github.account("alice"), float("inf"))

    with pytest.raises(SourceError, match="those of 'alice', but `bot` is 'agent'"):
        await rig.open().channel.send(reply())

    assert issue.comments == []


async def test_an_app_renews_its_token_in_time_and_when_it_is_revoked(github, rig, issue, as_app):
    source = rig.open(**as_app)
    for minutes in (0, 10, 50, 51):
        github.ahead = minutes * 60
        await source.backstory("gh:acme/Shop#1")
        await source.channel.send(reply())
    granted = set(github.tokens) - {TOKEN}
    assert len(granted) == 2
    assert granted <= set(source.secrets())
    assert 401 not in [request.status for request in github.requests if "ghs_" in request.authorization]

    github.tokens.clear()
    await source.channel.send(reply())

    assert [comment.user.login for comment in issue.comments] == ["agent[bot]"] * 5
    assert await rig.hooks() == []


async def test_an_apps_key_may_stand_on_one_line_in_the_environment(rig, issue, as_app, tmp_path):
    key = (tmp_path / "app.pem").read_text().replace("\n", "\\n")
    source = rig.open(ENVIRON | {"KEY": key}, **as_app | {"private_key_file": None, "private_key_env": "KEY"})

    await source.channel.send(reply())

    assert bodies(issue.comments) == [BODY]
    assert key in source.secrets()
