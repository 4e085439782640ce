"""Gitea sends no webhook for a rename."""

import json

import httpx
import pytest

from tests.sources.gitea.rig import EVENTS, SECRET, next_second, signed
from tests.support.home import Mandated, command_executor, eventually


def _home(repository, folder, poll_seconds, *, entry="*", policy='sources.forge.allow = ["alice"]', token=None):
    config = f"""
        [sources.forge]
        kind = "gitea"
        api_url = "{repository.server.api_url}"
        bot = "agent"
        repositories = ["{repository.owner}/{entry}"]
        token_env = "TOKEN"
        webhook_secret_env = "SECRET"
        poll_seconds = {poll_seconds}
    """
    return Mandated(folder, config, policy, {"TOKEN": token or repository.server.user("agent").token, "SECRET": SECRET})


@pytest.mark.parametrize(
    ("entry", "change", "poll_seconds"),
    [("*", "rename", 0), ("vault", "transfer", 0), ("*", "rename while down", 0), ("*", "rename while down", 600)],
)
def test_a_repository_that_never_had_a_message_keeps_its_table(gitea, tmp_path, entry, change, poll_seconds):
    vault = gitea.create_repository("vault")
    policy = f'sources.forge = {{ allow = ["alice"], places."{vault.full_name}".allow = [] }}'
    mandated = _home(vault, tmp_path, poll_seconds, entry=entry, policy=policy)

    def rename():
        if change == "transfer":
            return gitea.admin.post(f"{vault.path}/transfer", new_owner=gitea.create_organization())["full_name"]
        return gitea.admin.patch(vault.path, name="tools")["full_name"]

    def ask(served, new):
        vault.path = f"/repos/{new}"
        vault.add_webhook(f"{served.url}/hooks/forge", SECRET, EVENTS)
        gitea.user("alice").post(f"{vault.path}/issues", title="A wish", body="@agent do it")
        (decision,) = eventually(lambda: mandated.rows("decisions"))
        assert (decision["place"], decision["table"]) == (f"forge:{new}", vault.full_name)
        assert decision["reason"] == "not_admitted"
        assert new in mandated("status", status=1).out

    with mandated.serving() as served:
        eventually(lambda: "place.seen" in [each["type"] for each in mandated.rows("log")])
        if change != "rename while down":
            ask(served, rename())
    if change == "rename while down":
        new = rename()
        with mandated.serving() as served:
            ask(served, new)
    assert [each["type"] for each in mandated.rows("log")].count("place.renamed") == 1


def test_a_rename_just_after_a_new_repositorys_first_message_is_not_turned_around(gitea, tmp_path):
    shop = gitea.create_repository()
    owner, mandated = shop.owner, _home(shop, tmp_path, 0, policy='sources.forge.allow = ["bob"]')

    def logged(kind):
        return [each for each in mandated.rows("log") if each["type"] == kind]

    with mandated.serving() as served:
        eventually(lambda: logged("place.seen"))
        next_second()
        next_second()
        vault, hook = gitea.create_repository("vault", owner=owner), f"{served.url}/hooks/forge"
        vault.add_webhook(hook, SECRET, EVENTS)
        gitea.user("alice").post(f"{vault.path}/issues", title="A wish", body="@agent do it")
        eventually(lambda: mandated.rows("decisions"))
        gitea.admin.patch(vault.path, name="tools")
        next_second()
        next_second()
        # Such a webhook makes the service list the repositories.
        headers, body = signed("repository", b'{"action": "created"}')
        httpx.post(hook, headers=headers, content=body, trust_env=False).raise_for_status()
        (renamed,) = eventually(lambda: logged("place.renamed"))

    assert renamed["data"]["to"] == f"forge:{owner}/tools"


@pytest.mark.parametrize("poll_seconds", [0, 600])
@pytest.mark.parametrize("name", ["store", "Shop"])
def test_a_stop_just_after_a_rename_finds_its_ticket(gitea, tmp_path, poll_seconds, name):
    shop, alice = gitea.create_repository(), gitea.user("alice")
    mandated = _home(shop, tmp_path, poll_seconds)
    with mandated.serving() as served:
        shop.add_webhook(f"{served.url}/hooks/forge", SECRET, EVENTS)
        alice.post(f"{shop.path}/issues", title="A wish", body="@agent do it")
        eventually(lambda: mandated.rows("tickets"))
        new = gitea.admin.patch(shop.path, name=name)["full_name"]
        alice.post(f"/repos/{new}/issues/1/comments", body="stop")
        stop = eventually(lambda: mandated.rows("decisions")[1:])[0]

    assert stop["outcome"] == "stop"
    assert [each["thread"] for each in mandated.rows("tickets")] == [f"forge:{new}#1"]


@pytest.mark.parametrize("entry", ["*", "shop"])
def test_while_the_api_fails_a_stop_under_a_new_name_works_or_is_refused_with_the_cause(gitea, tmp_path, entry):
    shop, alice = gitea.create_repository(), gitea.user("alice")
    mandated = _home(shop, tmp_path, 0, entry=entry, token="wrong")
    issue = alice.post(f"{shop.path}/issues", title="A wish", body="@agent do it")

    def send(event, **payload):
        payload |= {"issue": issue, "sender": issue["user"], "repository": alice.get(f"/repositories/{shop.id}")}
        headers, body = signed(event, json.dumps(payload).encode())
        return httpx.post(f"{served.url}/hooks/forge", headers=headers, content=body, trust_env=False)

    with mandated.serving() as served:
        send("issues", action="opened").raise_for_status()
        eventually(mandated.ticket)
        gitea.admin.patch(shop.path, name="store")
        stop = alice.post(f"/repos/{shop.owner}/store/issues/1/comments", body="stop")
        answer = send("issue_comment", action="created", comment=stop)
        if entry == "*":
            eventually(lambda: mandated.phase() == "ended")
            return

    assert answer.status_code == 400
    assert "send it again: Gitea answered 401" in answer.text
    assert len(mandated.rows("triggers")) == 1


def test_a_token_that_may_not_read_the_repository_can_still_say_so(gitea, tmp_path):
    shop, alice = gitea.create_repository(), gitea.user("alice")
    mandated = _home(shop, tmp_path, 0, token=gitea.create_token("agent", ["write:issue", "read:user"]))
    mandated.configure((mandated.path / "mandated.toml").read_text() + command_executor("", tmp_path))

    with mandated.serving() as served:
        shop.add_webhook(f"{served.url}/hooks/forge", SECRET, EVENTS)
        alice.post(f"{shop.path}/issues", title="A wish", body="@agent do it")
        (told,) = eventually(lambda: alice.get(f"{shop.path}/issues/1/comments")[1:])

    assert "could not" in told["body"]
