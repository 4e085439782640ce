"""A Gitea Source in a home, fed from a file."""

from tests.support.home import Mandated

CONFIG = """
[sources.forge]
kind = "gitea"
api_url = "https://git.example.org/api/v1"
bot = "agent"
repositories = ["acme/shop"]
"""


def request(number, login, account, **issue):
    user = {"login": login, "id": account}
    issue |= {"number": number, "title": "Typo", "body": "@agent fix it", "user": user, "labels": None}
    payload = {"action": "opened", "issue": issue, "repository": {"id": 1, "full_name": "acme/shop"}, "sender": user}
    return {"event": "issues", "payload": payload}


def test_an_account_is_a_person_unless_the_policy_lists_it_as_a_bot(tmp_path):
    mandated = Mandated(tmp_path, CONFIG, '[sources.forge]\nallow = ["alice"]\nbots = ["Renovate"]')
    lines = [
        request(1, "alice", 1),
        request(2, "renovate", 2),
        request(3, "gitea-actions", -2),
        request(4, "alice", 1, original_author="someone on another forge"),
    ]

    mandated.ingest(*lines)

    stored = [each["data"] for each in mandated.rows("log") if each["type"] == "trigger.received"]
    assert [(each.get("sender"), each["sender_kind"]) for each in stored] == [
        ("alice", "person"),
        ("renovate", "bot"),
        ("gitea-actions", "bot"),
        (None, "person"),
    ]
