"""A Ticket that answers in public gets no turn in a private repository."""

import pytest

from tests.fakes.github.server import TOKEN
from tests.support.home import Mandated, command_executor, message

POLICY = '[sources.gh]\nallow = ["alice"]\n[sources.inbox]\nallow = ["alice"]\n'
WAITS = 'call(tool="report", status="blocked", summary="Which file?")\n'


@pytest.fixture
def vault(github):
    return github.create_repository("acme/vault", visibility="private")


@pytest.fixture
def install_with_vault(github, shop, vault, tmp_path):
    def install(gh="", inbox=""):
        config = f"""
            [sources.gh]
            kind = "github"
            bot = "agent"
            repositories = ["acme/shop"]
            api_url = "{github.api_url}"
            token_env = "GH_TOKEN"
            write_seconds = 0
            {gh}
            [sources.inbox]
            kind = "inbox"
            {inbox}
            {command_executor(WAITS, tmp_path)}
        """
        return Mandated(tmp_path, config, POLICY, {"GH_TOKEN": TOKEN})

    return install


def run(mandated, github):
    lines = [{"event": event, "payload": payload} for event, payload in github.events]
    github.events.clear()
    mandated.run(*lines, source="gh")


def finding(mandated, source):
    found = [row for row in mandated.rows("doctor", status=None) if row["subject"] == f"{source}: repository"]
    return [(row["level"], "public_may_read" in row["message"]) for row in found]


@pytest.mark.parametrize("repository", ["gh:acme/vault", "{site}/Acme/vault.git", "git@127.0.0.1:acme/vault.git"])
def test_a_public_request_gets_no_turn_in_a_private_repository(github, shop, install_with_vault, repository):
    mandated = install_with_vault(f'repository = "{repository.format(site=github.url)}"')
    issue = github.open_issue(shop, "alice", "@agent show the README")

    run(mandated, github)

    assert mandated.phase() == "undelivered"
    assert "public_may_read" in mandated("ticket", "T-1").out
    assert not any(".git/" in request.path for request in github.requests)
    assert "could not be started" in issue.comments[-1].body
    assert not any("vault" in comment.body for comment in issue.comments)
    assert finding(mandated, "gh") == [("problem", True)]


@pytest.mark.parametrize("why", ["allowed", "both public", "both private"])
def test_turns_run_where_nothing_private_can_get_out_or_that_is_allowed(github, shop, vault, install_with_vault, why):
    shop.visibility = "internal" if why == "both private" else "public"
    vault.visibility = "public" if why == "both public" else "private"
    mandated = install_with_vault('repository = "gh:acme/vault"\n' + "public_may_read = true" * (why == "allowed"))
    github.open_issue(shop, "alice", "@agent fix this")

    run(mandated, github)

    assert (mandated.phase(), finding(mandated, "gh")) == ("blocked", [])


def test_a_repository_that_turns_public_gets_no_further_turn(github, shop, install_with_vault):
    shop.visibility = "private"
    mandated = install_with_vault('repository = "gh:acme/vault"')
    github.open_issue(shop, "alice", "@agent fix this")
    run(mandated, github)
    assert mandated.phase() == "blocked"

    shop.visibility = "public"
    mandated("retry", "T-1")
    mandated.run()

    assert mandated.phase() == "undelivered"


def test_only_the_public_lines_of_an_inbox_are_kept_from_a_private_repository(install_with_vault):
    mandated = install_with_vault(inbox='repository = "gh:acme/vault"')

    mandated.run(
        message(1, 1, "alice", "@agent fix"), message(2, 2, "alice", "@agent fix", public=True), source="inbox"
    )

    assert (mandated.phase("T-1"), mandated.phase("T-2")) == ("blocked", "undelivered")
    assert finding(mandated, "inbox") == [("problem", True)]


def test_a_path_gets_a_warning_and_its_turns(github, shop, vault, install_with_vault):
    mandated = install_with_vault(f'repository = "{vault.folder}"')
    github.open_issue(shop, "alice", "@agent fix this")

    run(mandated, github)

    assert (mandated.phase(), finding(mandated, "gh")) == ("blocked", [("warning", True)])
