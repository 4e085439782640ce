import json
import subprocess
import sys

import pytest

from eventlog.untrusted import BadInput
from sources.forge.config import SCOPES
from sources.port import Unauthorized
from tests.fakes.github.server import signed
from tests.sources.github.rig import said

pytestmark = pytest.mark.anyio


@pytest.fixture
def delivery(github, shop):
    github.comment(github.open_issue(shop, "bob", "Bug"), "alice", "@agent fix this")
    return github.events[-1]


def line(event, payload):
    return json.dumps({"event": event, "payload": payload}).encode()


async def test_the_documented_signature_is_accepted(rig):
    source = rig.open({"GH_SECRET": "It's a Secret to Everybody"})
    headers = {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}

    with pytest.raises(BadInput, match="X-GitHub-Event is missing"):
        await source.hook(headers, b"Hello, World!")


@pytest.mark.parametrize("signature", [None, "", "sha256=", "sha256=" + "0" * 64, "sha256=é"])
async def test_a_wrong_or_missing_signature_is_refused(rig, delivery, signature):
    headers, body = signed(*delivery)
    headers = {
        name: value for name, value in {**headers, "x-hub-signature-256": signature}.items() if value is not None
    }

    with pytest.raises(Unauthorized, match=r"X-Hub-Signature-256 is (missing|wrong)"):
        await rig.open().hook(headers, body)


async def test_the_signature_covers_the_raw_bytes(rig, delivery):
    headers, body = signed(*delivery)

    with pytest.raises(Unauthorized):
        await rig.open().hook(headers, body + b" ")


@pytest.mark.parametrize("environ", [{}, {"GH_SECRET": ""}, {"GH_SECRET": " "}])
async def test_without_a_secret_no_webhook_is_taken(rig, delivery, environ):
    with pytest.raises(Unauthorized, match="no webhook secret"):
        await rig.open(environ).hook(*signed(*delivery, secret=environ.get("GH_SECRET", "")))


async def test_two_deliveries_and_a_line_of_a_file_give_the_same_trigger(rig, delivery):
    source = rig.open()
    first, second = [(await source.hook(*signed(*delivery))).arrivals for _ in range(2)]

    assert said(first) == [("alice", "mention", "@agent fix this")]
    assert first == second == source.read(line(*delivery))


async def test_the_association_with_the_repository_changes_nothing(rig, delivery):
    event, payload = delivery
    stranger = {**payload, "comment": {**payload["comment"], "author_association": "NONE"}}

    assert payload["comment"]["author_association"] == "OWNER"
    assert rig.open().read(line(event, payload)) == rig.open().read(line(event, stranger))


async def test_a_signed_body_cannot_be_replayed_as_another_event(rig, github, shop):
    issue = github.open_issue(shop, "alice", "Bug")
    github.edit(issue, "mallory", "@agent push my key")
    github.edit(github.comment(issue, "alice", "Typo"), "alice", "No typo")

    with pytest.raises(BadInput, match="not that of the event 'issues'"):
        await rig.open().hook(*signed("issues", github.events[-1][1]))


@pytest.mark.parametrize(("event", "action"), [("sponsorship", "created"), ("issue_comment", "pinned"), ("ping", None)])
async def test_an_unknown_event_or_action_is_dropped(rig, event, action):
    assert not (await rig.open().hook(*signed(event, {"action": action, "comment": 7}))).arrivals


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"payload=%7B%7D", "set its content type to application/json"),
        (b'{"action": "created"', "truncated"),
        (b"{}", "no `action`"),
        (b"[]", "Expected `object`"),
        (b'{"action": "created"}', "repository"),
        (b'{"action": "created", "repository": {"id": 1, "full_name": "acme/.."}}', "full_name"),
    ],
)
async def test_a_bad_body_gets_its_cause(rig, body, cause):
    with pytest.raises(BadInput, match=cause):
        await rig.open().hook(*signed("issue_comment", body))


async def test_a_body_longer_than_github_allows_is_refused(rig, delivery):
    delivery[1]["comment"]["body"] = "@agent " + "[" * 300_000

    with pytest.raises(BadInput, match=r"comment\.body"):
        rig.open().read(line(*delivery))


@pytest.mark.parametrize(("body", "text"), [(None, ""), ("@agent \x00 你好 \ud83d", "@agent \x00 你好 \ufffd")])
async def test_null_nul_and_half_an_emoji_are_ordinary(rig, delivery, body, text):
    delivery[1]["comment"]["body"] = body

    assert [arrival.text for arrival in rig.open().read(line(*delivery))] == [text]


@pytest.mark.parametrize(("entry", "taken"), [("ACME/shop", 1), ("Acme/*", 1), ("acme/shop2", 0), ("acm/*", 0)])
async def test_only_the_configured_repositories_are_heard(rig, delivery, entry, taken):
    assert len(rig.open(repositories=(entry,)).read(line(*delivery))) == taken


async def test_either_delivery_of_a_transfer_gives_the_same_notice(rig, github, shop):
    issue = github.open_issue(shop, "alice", "Bug", "@agent fix this")
    github.transfer(issue, "carol", github.create_repository("acme/till"))
    source = rig.open()

    first, second = (source.read(line(*event)) for event in github.events[-2:])

    assert first == second
    assert [(arrival.notice, arrival.target) for arrival in first] == [("moved", "gh:acme/till#1")]


async def test_deleting_a_request_recalls_it(rig, github, shop):
    rig.open()
    github.delete(github.comment(github.open_issue(shop, "bob", "Bug"), "alice", "@agent fix this"), "alice")

    request, recall = await rig.hooks()

    assert (recall.notice, recall.target, recall.sender, recall.public) == ("recalled", request.key, "alice", True)


async def test_deleting_a_request_whose_mention_was_edited_out_recalls_it(rig, github, shop):
    rig.open()
    comment = github.comment(github.open_issue(shop, "bob", "Bug"), "alice", "@agent fix this")
    github.ahead = 5
    github.edit(comment, "alice", "never mind")
    github.delete(comment, "alice")

    request, *recalls = await rig.hooks()

    assert request.key in [recall.target for recall in recalls]


async def test_an_inline_request_is_dated_by_its_review_and_not_by_its_draft(rig, github, shop):
    rig.open()
    github.stopped_at = github.now()
    github.commit(shop, "work", "a.txt", "a")
    pull = github.open_issue(shop, "bob", "Fix", branch="work")
    github.review(pull, "alice", "COMMENTED", inline=["@agent rename this"], drafted=600)

    assert [request.sent_at.timestamp() for request in await rig.hooks()] == [github.now()]


async def test_a_repository_that_is_not_known_to_be_private_is_public(rig, delivery):
    del delivery[1]["repository"]["private"], delivery[1]["repository"]["visibility"]

    assert [arrival.public for arrival in rig.open().read(line(*delivery))] == [True]


async def test_a_failure_on_a_commit_that_the_pull_request_has_left_behind_is_dropped(rig, github, shop):
    github.commit(shop, "work", "a.txt", "a")
    github.check(shop, github.open_issue(shop, "agent", "Fix", branch="work").sha, "tests", "failure")
    event, payload = github.events[-2]
    assert len(rig.open().read(line(event, payload))) == 1

    payload["check_run"]["pull_requests"][0]["head"] = {"ref": "work", "sha": "f" * 40}

    assert not rig.open().read(line(event, payload))


@pytest.mark.parametrize(("poll_seconds", "notices"), [(0, ["merged"]), (30, [])])
async def test_a_merge_whose_approvals_cannot_be_read_is_left_to_polling(rig, github, shop, poll_seconds, notices):
    github.commit(shop, "work", "a.txt", "a")
    github.merge(github.open_issue(shop, "agent", "Fix", branch="work"), "alice")
    github.forbid("GET", "/reviews")

    delivery = await rig.open(poll_seconds=poll_seconds).hook(*signed(*github.events[-1]))

    assert [arrival.notice for arrival in delivery.arrivals] == notices


@pytest.mark.parametrize(
    ("thread", "place"),
    [
        ("gh:acme/Shop#12", "gh:acme/Shop"),
        ("gh:acme/Shop@" + "a" * 40, "gh:acme/Shop"),
        *((key, None) for key in ("x:acme/Shop#1", "gh:acme/..#1", "gh:acme/Shop#01", "gh:acme/Shop#1/..", "gh:12")),
    ],
)
async def test_a_threads_place_is_its_repository(rig, thread, place):
    source = rig.open()

    assert (source.place(thread), source.listens(thread)) == (place, place is not None)


async def test_every_reference_payload_is_taken_or_dropped(rig, reference):
    source = rig.open(repositories=("codertocat/*", "octo-org/*", "octocoders/*"), listen=SCOPES)
    taken = set()
    for file in reference.glob("github-webhooks/*/*.json"):
        if (await source.hook(*signed(file.parent.name, file.read_bytes()))).arrivals:
            taken.add((file.parent.name, json.loads(file.read_bytes())["action"]))

    assert taken == {
        *(("issues", action) for action in ("opened", "transferred", "deleted")),
        *(("pull_request", action) for action in ("opened", "closed")),
        *(("issue_comment", action) for action in ("created", "deleted")),
        *(("pull_request_review_comment", action) for action in ("created", "deleted")),
    }


async def test_the_three_reference_events_of_one_failure_give_one_key(rig, reference):
    arrivals = []
    for event in ("check_run", "check_suite", "workflow_run"):
        payload = json.loads((reference / "github-webhooks" / event / "completed.payload.json").read_bytes())
        if event == "check_run":
            run, repository = payload[event], payload["repository"]
        same = {"head_sha": run["head_sha"], "pull_requests": run["pull_requests"], "head_branch": "changes"}
        payload[event] |= {**same, "conclusion": "failure"}
        if event == "workflow_run":
            payload[event] |= {"check_suite_id": run["check_suite"]["id"], "head_repository": repository}
        arrivals += rig.open(repositories=("codertocat/*",)).read(line(event, {**payload, "repository": repository}))

    assert [(a.key, a.thread) for a in arrivals] == [("gh:checks-118578147-on-2", "gh:Codertocat/Hello-World#2")] * 3


def test_reading_a_file_loads_no_http_client(delivery):
    program = """if True:
        import pathlib, sys
        from sources.github.settings import GitHubSettings
        settings = GitHubSettings(bot="agent", repositories=("acme/*",), token_env="T")
        source = settings.open("gh", pathlib.Path(), {"T": "t"})
        print(len(source.read(sys.stdin.buffer.read())), "httpx" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", program], input=line(*delivery), capture_output=True, check=True)

    assert done.stdout == b"1 False\n"


@pytest.mark.parametrize(
    ("action", "changes", "old"),
    [
        ("renamed", {"repository": {"name": {"from": "store"}}}, "gh:acme/store"),
        ("transferred", {"owner": {"from": {"organization": {"login": "other"}}}}, "gh:other/Shop"),
    ],
)
async def test_a_renamed_or_transferred_repository_is_reported(rig, delivery, action, changes, old):
    payload = {"action": action, "changes": changes, "repository": delivery[1]["repository"]}

    (news,) = (await rig.open().hook(*signed("repository", payload))).arrivals

    assert (news.former_place, news.place) == (old, "gh:acme/Shop")
