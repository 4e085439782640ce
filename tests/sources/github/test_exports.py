"""Files that `gh`, the REST API and GH Archive give."""

import gzip
import json

import pytest

from tests.support.home import INBOX, POLICY, Mandated

GITHUB = '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\n'
URL, AT = "https://github.com/acme/shop/issues/5", "2026-03-01T09:30:00Z"
ALICE, BOT = {"login": "alice", "id": 7, "type": "User"}, {"login": "renovate[bot]", "id": 8, "type": "Bot"}
ISSUE = {"id": 50, "number": 5, "title": "Slow", "body": "@agent look", "user": ALICE, "html_url": URL}
ISSUE |= {"created_at": AT, "labels": [{"name": "bug"}], "comments": 1}
COMMENT = {"id": 9, "body": "Me too", "user": BOT, "html_url": f"{URL}#issuecomment-9", "created_at": AT}
GH = {"number": 5, "title": "Slow", "body": "@agent look", "url": URL, "createdAt": AT, "labels": [{"name": "bug"}]}
GH["author"] = {"id": "MDQ6VXNlcjc=", "is_bot": False, "login": "alice", "name": "Alice"}
GH["comments"] = [
    {"id": "IC_x", "author": {"login": "app/renovate"}, "body": "Me too", "createdAt": AT, "url": COMMENT["html_url"]}
]
WEBHOOK = {"action": "opened", "issue": ISSUE, "repository": {"id": 1, "full_name": "acme/shop"}, "sender": ALICE}


def archived(type, repository="acme/shop", **payload):
    return json.dumps({"id": "1", "type": type, "repo": {"id": 1, "name": repository}, "payload": payload}) + "\n"


ARCHIVE = archived("PushEvent", size=1) + archived("IssuesEvent", action="opened", issue=ISSUE)
ARCHIVE += archived("IssueCommentEvent", action="created", issue=ISSUE, comment=COMMENT)
ARCHIVE += archived("PullRequestEvent", action="opened", pull_request={"id": 3, "number": 6})
FILES = [
    json.dumps([GH]),
    json.dumps([{name: value for name, value in GH.items() if name != "url"}]),
    json.dumps(GH, indent=2),
    json.dumps([ISSUE]) + json.dumps([COMMENT]) + "[]",
    json.dumps([ISSUE], indent=2) + "\n" + json.dumps([COMMENT], indent=2),
    json.dumps([[ISSUE], [COMMENT]]),
    json.dumps(ISSUE, indent=2) + "\n" + json.dumps(COMMENT, indent=2),
    "".join(json.dumps({"total_count": 2, "items": [each]}) for each in (ISSUE, COMMENT)),
    gzip.compress(ARCHIVE.encode()),
]


@pytest.fixture
def home(tmp_path):
    return Mandated(tmp_path, INBOX + GITHUB, POLICY + '[sources.gh]\nallow = ["alice"]\n')


@pytest.mark.parametrize("source", ["gh", "inbox"])
def test_every_format_gives_the_same_messages_once(home, source):
    first, *others = (home.one("backfill", "-", "--source", source, stdin=file) for file in FILES)

    assert first["stored"] == 2
    assert [(each["stored"], each["duplicates"]) for each in others] == [(0, 2)] * len(others)
    assert [(row["thread"], row["sender"], row["text"], row["url"]) for row in home.rows("decisions")] == [
        (f"{source}:acme/shop#5", "alice", "Slow\n\n@agent look", URL),
        (f"{source}:acme/shop#5", "renovate", "Me too", COMMENT["html_url"]),
    ]


def test_a_request_that_came_live_starts_no_second_ticket_and_its_sender_is_known_in_history(home):
    home.run({"event": "issues", "payload": WEBHOOK}, source="gh")

    assert home.ingest(GH | {"comments": []}, source="gh")["stored"] == 0
    home("backfill", home.lines(GH), "--source", "gh")

    live, past, _ = home.rows("decisions")
    assert (past["would_accept"], past["counted_as"]) == (True, live["id"])


def test_a_webhook_is_a_duplicate_of_an_ingested_issue(home):
    assert home.ingest(ISSUE, source="gh")["stored"] == 1
    assert home.ingest({"event": "issues", "payload": WEBHOOK}, source="gh")["duplicates"] == 1


def test_other_repositories_are_dropped_and_missing_fields_are_named(home):
    other = archived("IssuesEvent", "other/place", action="opened", issue=ISSUE)
    assert home.one("backfill", "-", "--source", "gh", stdin=other)["dropped"] == 1
    few = home("backfill", home.lines({"number": 5, "title": "Slow"}), "--source", "gh", status=1)
    assert "--json number,url" in few.err
    assert "name an inbox" in home("ingest", "-", "--source", "gh", stdin="id,thread\n", status=1).err


def test_issues_without_an_address_are_not_taken_for_those_of_another_repository(home):
    ours = {"number": 1, "title": "Slow", "author": {"login": "dana"}, "createdAt": "2026-03-01T09:00:00Z"}
    theirs = ours | {"title": "Broken", "createdAt": "2026-04-01T09:00:00Z"}

    result = home.one("backfill", home.lines(ours, theirs, ours), "--source", "inbox")

    assert (result["stored"], result["duplicates"]) == (2, 1)
