"""A policy file that is empty, cut off or out of date takes nobody away and brings nobody back."""

import httpx

from eventlog.policy import Policy
from mandated.commands import control
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.home.toml_files import parse_toml
from tests.support.home import POLICY

NO_CAROL = POLICY.replace(', "carol"', "")
EMPTY = ["", "[sources]\n", " \r\n\t\n", "\ufeff", "\ufeff# only a comment\n"]


def in_panel(mandated, text):
    policy = parse_toml(text, Policy, "test")
    control.send(Home(mandated.path), ApplyPolicy(policy=policy, origin="panel", person=Person("mei")))


def allowed(mandated):
    return mandated.one("policy", "show")["sources"]["inbox"]["allow"]


def test_an_old_file_cannot_bring_back_whom_the_panel_removed_even_after_another_file(mandated):
    shown = mandated("policy", "show").out
    in_panel(mandated, NO_CAROL)
    mandated.apply(NO_CAROL.replace('"alice"', '"alice", "dave"'))

    for old in (POLICY, shown, 'mode = "auto"\n' + POLICY):
        assert '"carol" in sources.inbox.allow' in mandated.apply(old, status=1).err
    assert allowed(mandated) == ["alice", "dave"]

    mandated.apply(POLICY, "--force")
    mandated.apply(NO_CAROL)
    mandated.apply(POLICY)
    assert allowed(mandated) == ["alice", "carol"]


def test_a_stale_file_cannot_give_a_third_value_to_a_key_that_the_panel_changed(mandated):
    shown = mandated("policy", "show").out
    in_panel(mandated, 'mode = "off"\n' + POLICY)
    for stale in ('mode = "auto"\n' + POLICY, shown.replace("observe", "auto")):
        assert "API: mode." in mandated.apply(stale, status=1).err


def test_a_stale_file_cannot_drop_what_the_panel_added(mandated):
    in_panel(mandated, POLICY + '[rules.slow]\ntext = "It is slow."\n')
    assert "rules.slow.text" in mandated.apply(POLICY, status=1).err


def test_a_copy_shown_after_a_rollback_may_change_anything_and_one_shown_before_may_not(mandated):
    before = mandated("policy", "show").out
    in_panel(mandated, POLICY.replace('"carol"', '"carol", "dave"'))
    in_panel(mandated, POLICY)
    after = mandated("policy", "show").out

    mandated.apply(before.replace('"carol"', '"carol", "dave"'), status=1)
    mandated.apply("\ufeff" + after.replace('"carol"', '"carol", "dave"').replace("\n", "\r\n"))
    assert allowed(mandated) == ["alice", "carol", "dave"]
    mandated.apply(after)
    assert allowed(mandated) == ["alice", "carol"]


def test_an_empty_policy_is_refused_on_the_command_line_and_through_the_api(mandated):
    bearer = {"authorization": f"Bearer {mandated('token', 'create', 'mei', '--role', 'operator').out.strip()}"}
    base = mandated.one("policy", "show")["hash"]
    assert "is empty" in mandated.apply("", "--force", status=1).err
    with mandated.serving() as served, httpx.Client(base_url=served.url, headers=bearer) as client:
        for text in EMPTY:
            assert "is empty" in mandated.apply(text, status=1).err
            response = client.post("/api/policy/apply", json={"toml": text, "base": base})
            assert (response.status_code, "is empty" in response.json()["error"]) == (400, True)
    assert allowed(mandated) == ["alice", "carol"]


def test_a_shown_file_that_was_cut_off_after_any_line_is_refused(mandated):
    lines = mandated("policy", "show").out.splitlines(keepends=True)
    for end in range(len(lines)):
        mandated.apply("".join(lines[:end]), status=1)
    assert len(mandated.rows("policy", "history")) == 1


def test_nobody_can_be_admitted_on_purpose(mandated):
    assert "nothing is admitted" in mandated.apply('mode = "off"').err
    assert mandated.one("policy", "show")["sources"] == {}


def test_an_edited_old_copy_brings_nobody_back_and_an_unedited_one_is_a_rollback(mandated):
    shown = mandated("policy", "show").out
    mandated.apply(NO_CAROL)

    assert '"carol" in sources.inbox.allow' in mandated.apply(shown.replace('"alice"', '"alice", "erin"'), status=1).err
    mandated.apply(shown)
    assert allowed(mandated) == ["alice", "carol"]
