"""A repository gives up its name and another takes it. Neither gets the other's messages, replies or commits."""

import json
import re
from contextlib import contextmanager

import pytest

from tests.journeys.test_forges import WEBHOOKS, home_from_init
from tests.support.home import command_executor, eventually

pytestmark = pytest.mark.timeout(240)


class GatedAgent:
    """It commits its request's text, and reports only while it is not held."""

    init_options = ()
    _SCRIPT = """
import pathlib, subprocess, time
folder = pathlib.Path(FOLDER)
with open(folder / "turns", "a") as turns:
    print(json.dumps(turn), file=turns)
with open("fix.txt", "a") as file:
    print(turn["request"]["text"], file=file)
subprocess.run("git add . && git commit -qm Fix", shell=True, check=True)
while (folder / "hold").exists():
    time.sleep(0.05)
call(tool="report", status="ready", summary=turn["request"]["text"], pull_request={"title": "Fix"})
"""

    def __init__(self, folder):
        self._folder, self.hold = folder, folder / "hold"

    def configured(self, config):
        executor = command_executor(f"FOLDER = {str(self._folder)!r}{self._SCRIPT}", self._folder)
        return re.sub(r"(?ms)^\[executor\].*?(?=^\[|\Z)", "", config) + executor

    def told(self, ticket):
        lines = (self._folder / "turns").read_text().splitlines() if (self._folder / "turns").exists() else ()
        return "\n".join(line for line in lines if json.loads(line)["ticket"] == ticket)


class Team:
    def __init__(self, folder, forge, way, *, whole_owner):
        self.old, self.agent, self._way = forge, GatedAgent(folder), way
        settings = f"{WEBHOOKS}\npoll_seconds = 0" if way == "webhooks" else "poll_seconds = 0.3"
        self.mandated = home_from_init(folder, forge, forge.url, self.agent, settings)
        self.name, self.shop = forge.name, f"{forge.source}:{forge.name}"
        if whole_owner:
            self.edit_config(f'["{forge.name}"]', f'["{forge.name.partition("/")[0]}/*"]')

    def edit_config(self, old, new):
        config = self.mandated.path / "mandated.toml"
        assert old in config.read_text()
        config.write_text(config.read_text().replace(old, new))

    @contextmanager
    def serving(self):
        with self.mandated.serving() as self._served:
            eventually(lambda: "place.seen" in [each["type"] for each in self.mandated.rows("log")])
            self.connect(self.old)
            yield

    def connect(self, forge):
        if self._way == "webhooks":
            forge.send_webhooks(f"{self._served.url}/hooks/{forge.source}")

    def ask(self, forge, text, ticket):
        forge.old_issue("bob", "A wish", f"About {text}", [])
        forge.comment(1, "alice", f"@agent {text}")
        eventually(lambda: self.agent.told(ticket))

    def published(self, forge):
        eventually(lambda: any("is ready for review" in each for each in forge.replies(1)))
        return forge.file_at(forge.pulls()[2].head)


@pytest.fixture
def team(on_forge, tmp_path):
    return lambda way, whole_owner=False: Team(tmp_path, on_forge(private=True), way, whole_owner=whole_owner)


@pytest.mark.parametrize(("way", "whole_owner"), [("webhooks", True), ("polling", False)])
def test_after_a_rename_in_mid_turn_each_repository_gets_its_own_work(team, way, whole_owner):
    team = team(way, whole_owner)
    old, mandated = team.old, team.mandated
    team.agent.hold.touch()
    with team.serving():
        team.ask(old, "the secret", "T-1")
        eventually(lambda: old.replies(1))
        old.rename("vault")
        new = old.new_shop()
        team.connect(new)
        team.agent.hold.unlink()
        assert "the secret" in team.published(old)

        team.ask(new, "the news", "T-2")
        assert team.published(new) == "@agent the news"
        new.merge(2, "alice")
        eventually(lambda: mandated.phase("T-2") == "ended")
        assert mandated.phase("T-1") != "ended"
        # Without `whole_owner`, the configuration no longer leads to the old repository.
        old.comment(2, "alice", "stop")
        eventually(lambda: mandated.phase("T-1") == "ended")

    assert [(each["thread"], each["outcome"]) for each in mandated.rows("tickets")] == [
        (f"{old.source}:{old.name}#1", "stopped"),
        (f"{team.shop}~{new.id}#1", "merged"),
    ]
    assert "secret" not in team.agent.told("T-2") + str(new.replies(1) + new.replies(2))
    assert "the news" not in team.agent.told("T-1") + str(old.replies(1) + old.replies(2))
    assert [each["ticket"] for each in mandated.rows("changes")] == ["T-2"]
    mandated("changes", "--reconcile")
    mandated("verify", "--decisions")
    mandated("rebuild", "--check")


def test_what_was_due_while_the_service_was_down_goes_to_the_renamed_repository(team):
    team = team("polling")
    old, mandated = team.old, team.mandated
    with team.serving():
        team.ask(old, "the secret", "T-1")
        team.published(old)
    mandated("stop", "T-1")
    old.rename("vault")
    new = old.new_shop()
    new.old_issue("bob", "A wish", "", [])

    with mandated.serving():
        eventually(lambda: "Stopped T-1" in old.replies(1)[-1])

    assert new.replies(1) == []


def test_a_stop_by_command_just_after_the_request_is_acknowledged_in_the_renamed_repository(team):
    team = team("webhooks")
    team.agent.hold.touch()
    with team.serving():
        team.ask(old := team.old, "the secret", "T-1")
        eventually(lambda: old.replies(1))
        old.rename("vault")
        new = old.new_shop()
        new.old_issue("bob", "A wish", "", [])
        team.mandated("stop", "T-1")
        eventually(lambda: "Stopped T-1" in old.replies(1)[-1])

    assert new.replies(1) == []


def test_a_ticket_of_a_deleted_repository_writes_nothing_to_the_next_one(team):
    team = team("polling")
    old, mandated = team.old, team.mandated
    team.agent.hold.touch()
    with team.serving():
        team.ask(old, "the secret", "T-1")
        eventually(lambda: old.replies(1))
        old.delete()
        new = old.new_shop()
        team.ask(new, "the news", "T-2")
        team.agent.hold.unlink()

        assert team.published(new) == "@agent the news"
        eventually(lambda: "is now another repository" in mandated("status", status=None).out)

    assert list(new.pulls()) == [2]
    assert "T-1" not in str(new.replies(1))
    assert "secret" not in team.agent.told("T-2")
    assert f"{team.shop}~{new.id}#1" in mandated("why", f"{team.shop}#1").out.replace("\n", "")


def test_a_ticket_from_elsewhere_waits_until_the_configuration_says_which_repository_is_meant(team):
    team = team("polling", whole_owner=True)
    old, mandated = team.old, team.mandated
    team.edit_config("\n[executor]", f'\n[sources.desk]\nkind = "inbox"\nrepository = "{team.shop}"\n[executor]')
    mandated.apply('sources.desk.allow = ["alice"]')
    old.old_issue("bob", "A wish", "", [])
    team.agent.hold.touch()
    with team.serving():
        mandated.ingest(
            {"id": 1, "thread": 1, "sender": "alice", "addressed": "mention", "text": "the secret"}, source="desk"
        )
        eventually(lambda: team.agent.told("T-1"))
        old.rename("vault")
        new = old.new_shop()
        team.agent.hold.unlink()
        eventually(lambda: mandated.phase() == "blocked")
    assert "is now another repository" in mandated.rows("replies")[-1]["text"]

    team.edit_config(f'repository = "{team.shop}"', f'repository = "{old.source}:{old.name}"')
    mandated("retry", "T-1")
    with mandated.serving():
        eventually(lambda: mandated.phase() == "awaiting_review")

    # The first turn's commit was kept.
    assert old.file_at(old.pulls()[2].head).splitlines() == ["the secret"] * 2
    assert new.pulls() == {}
