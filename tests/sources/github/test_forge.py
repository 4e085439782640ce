from datetime import UTC, datetime

import pytest

from sources.port import Opened, Proposal, Request, SourceError, Undeliverable
from tests.fakes.github.world import git

pytestmark = pytest.mark.anyio

PROVENANCE = "Ticket T-1, requested in https://example.com/1#issuecomment-2 under policy `abc`."


def asked(github, **more):
    return Request(sent_at=datetime.fromtimestamp(github.now(), UTC), **more)


def proposal(**changes):
    fields = {"ticket": "T-1", "place": "gh:acme/shop", "branch": "agent/T-1", "base": "main", "policy": "abc"}
    fields |= {
        "title": "Fix login",
        "body": "Done.",
        "request": "https://example.com/1#issuecomment-2",
        "current": None,
    }
    return Proposal(**fields | changes)


@pytest.fixture
def pushed(github, shop):
    return github.commit(shop, "agent/T-1", "fix.txt", "fixed")


@pytest.mark.parametrize("app", [False, True])
async def test_git_can_fetch_and_push_with_the_remote(github, shop, rig, tmp_path, as_app, app):
    source = rig.open(**(as_app if app else {}))
    github.open_issue(shop, "alice", "Bug")
    remote = await source.forge.remote("gh:acme/shop", "gh:acme/Shop#1", asked(github))
    header = f"http.extraHeader=Authorization: {remote.authorization}"

    git(tmp_path, "-c", header, "clone", remote.url, "clone")
    git(tmp_path / "clone", "commit", "--allow-empty", "-m", "Work")
    git(tmp_path / "clone", "-c", header, "push", "origin", "HEAD:refs/heads/work")

    assert shop.head("work") == git(tmp_path / "clone", "rev-parse", "HEAD")
    assert (remote.base, remote.start) == ("main", None)
    assert remote.authorization.removeprefix("Basic ") in source.secrets()


@pytest.mark.parametrize(("fork", "base"), [(False, "theirs"), (True, "main")])
async def test_a_request_on_a_pull_request_starts_from_its_head_and_never_aims_at_a_fork(github, shop, rig, fork, base):
    github.commit(shop, "theirs", "a.txt", "a")
    pull = github.open_issue(shop, "bob", "Feature", branch="theirs", fork=fork)
    forge = rig.open().forge

    remote = await forge.remote("gh:acme/Shop", "gh:acme/Shop#1", asked(github))
    start = pull.sha if fork else None
    assert (remote.url, remote.base, remote.start) == (f"{github.url}/acme/Shop.git", base, start)
    assert remote.default_branch == "main"

    github.merge(pull, "alice")
    remote = await forge.remote("gh:acme/Shop", "gh:acme/Shop#1", asked(github))
    assert (remote.base, remote.start) == ("main", None)


@pytest.mark.parametrize(
    ("setting", "asker", "branch", "fork", "borrowed"),
    [
        ("commit", "alice", "topic", False, True),
        ("separate", "alice", "topic", False, False),
        ("commit", "carol", "topic", False, False),
        ("commit", None, "topic", False, False),
        ("commit", "alice", "topic", True, False),
        ("commit", "alice", "main", False, False),
    ],
)
async def test_commits_go_only_onto_a_listed_requesters_own_branch(
    github, shop, rig, setting, asker, branch, fork, borrowed
):
    github.commit(shop, "maint", "a.txt", "a")
    github.commit(shop, branch, "b.txt", "b")
    github.open_issue(shop, "alice", "Feature", branch=branch, base="maint", fork=fork)
    request = asked(github, listed_sender=asker and str(github.account(asker).id))

    remote = await rig.open(on_pull_request=setting).forge.remote("gh:acme/Shop", "gh:acme/Shop#1", request)

    assert (remote.borrowed, remote.branch) == (borrowed, branch if borrowed else None)
    assert remote.base == ("maint" if borrowed or fork else branch)


@pytest.mark.parametrize(
    ("ending", "deleted", "base"),
    [
        ("merge", [], "maint"),
        ("merge", ["topic"], "maint"),
        ("merge", ["topic", "maint"], "main"),
        ("close", [], "topic"),
        ("close", ["topic"], "maint"),
    ],
)
async def test_the_base_follows_the_pull_request_that_was_asked_on(github, shop, rig, ending, deleted, base):
    github.commit(shop, "maint", "a.txt", "a")
    github.commit(shop, "topic", "b.txt", "b")
    getattr(github, ending)(github.open_issue(shop, "alice", "Feature", branch="topic", base="maint"), "alice")
    for branch in deleted:
        git(shop.folder, "branch", "-D", branch)

    assert (await rig.open().forge.remote("gh:acme/Shop", "gh:acme/Shop#1", asked(github))).base == base


async def test_the_tickets_own_pull_request_gives_the_base_until_it_is_closed(github, shop, rig, pushed):
    github.commit(shop, "maint", "a.txt", "a")
    forge = rig.open().forge
    current = (await forge.propose(proposal(base="maint"))).thread

    remote = await forge.remote("gh:acme/Shop", None, asked(github, current=current))
    assert (remote.base, remote.branch, remote.closed) == ("maint", "agent/T-1", False)

    github.merge(shop.issues[1], "alice")
    assert (await forge.remote("gh:acme/Shop", None, asked(github, current=current))).closed
    with pytest.raises(Undeliverable, match="was merged or closed"):
        await forge.propose(proposal(current=current))


async def test_a_deleted_base_is_left_before_the_forge_has_named_another(github, shop, rig, pushed):
    github.commit(shop, "topic", "a.txt", "a")
    topic, forge = github.open_issue(shop, "alice", "Feature", branch="topic"), rig.open().forge
    request = asked(github, current=(await forge.propose(proposal(base="topic"))).thread)
    github.close(topic, "alice")
    git(shop.folder, "branch", "-D", "topic")

    assert (await forge.remote("gh:acme/Shop", "gh:acme/Shop#1", request)).base == "main"


async def test_the_tickets_pull_request_leaves_a_merged_branch_unless_a_person_puts_it_back(github, shop, rig, pushed):
    github.commit(shop, "maint", "a.txt", "a")
    github.commit(shop, "topic", "b.txt", "b")
    topic, forge = github.open_issue(shop, "alice", "Feature", branch="topic", base="maint"), rig.open().forge
    request = asked(github, current=(await forge.propose(proposal(base="topic"))).thread)

    async def bases():
        return {(await forge.remote("gh:acme/Shop", "gh:acme/Shop#1", request)).base, shop.issues[2].base}

    assert await bases() == {"topic"}
    github.merge(topic, "alice")
    assert await bases() == {"maint"}
    github.change_base(shop.issues[2], "alice", "topic")
    assert await bases() == {"topic"}


async def test_git_is_not_sent_to_another_host_with_the_token(github, rig):
    github.shapes.site = github.storage_url

    with pytest.raises(SourceError, match="not on the host of `api_url`"):
        await rig.open().forge.remote("gh:acme/Shop", None, asked(github))


async def test_a_pull_request_opens_as_a_draft_that_names_its_request_ticket_and_policy(github, shop, rig, pushed):
    opened = await rig.open().forge.propose(proposal(body="cc @acme/all"))

    pull = shop.issues[1]
    assert opened == Opened("gh:acme/Shop#1", f"{github.url}/acme/Shop/pull/1", place_id=str(shop.id))
    assert (pull.title, pull.draft, pull.sha) == ("Fix login", True, pushed)
    assert pull.body == f"{PROVENANCE}\n\n---\n\ncc @\u200bacme/all"


@pytest.mark.parametrize(("wanted", "possible"), [(False, True), (True, False)])
async def test_it_is_no_draft_where_none_is_wanted_or_possible(shop, rig, pushed, wanted, possible):
    shop.drafts = possible

    await rig.open(draft=wanted).forge.propose(proposal())

    assert not shop.issues[1].draft


@pytest.mark.parametrize("merged_meanwhile", [False, True])
async def test_a_pull_request_whose_answer_was_lost_is_found(github, shop, rig, pushed, merged_meanwhile):
    github.fail("POST", "/pulls", 502, after_storing=True)
    with pytest.raises(SourceError):
        await rig.open().forge.propose(proposal())
    if merged_meanwhile:
        github.merge(shop.issues[1], "alice")

    assert (await rig.open().forge.propose(proposal())).thread == "gh:acme/Shop#1"
    assert (len(shop.issues), shop.issues[1].edits) == (1, [])


async def test_an_old_closed_pull_request_of_the_same_branch_is_not_taken_for_ours(github, shop, rig, pushed):
    github.close(github.open_issue(shop, "agent", "Old", branch="agent/T-1"), "alice")
    github.commit(shop, "agent/T-1", "more.txt", "more")

    assert (await rig.open().forge.propose(proposal())).thread == "gh:acme/Shop#2"


async def test_an_update_changes_only_what_was_given(shop, rig, pushed):
    forge = rig.open().forge
    current = (await forge.propose(proposal())).thread

    await forge.propose(proposal(current=current, title=None, body=None))
    await forge.propose(proposal(current=current, title="Fix logout", body=None))

    assert (shop.issues[1].title, shop.issues[1].edits) == ("Fix logout", [])


async def test_githubs_reason_for_a_refusal_is_passed_on(rig):
    with pytest.raises(Undeliverable, match="No commits between main and agent/T-1"):
        await rig.open().forge.propose(proposal())
