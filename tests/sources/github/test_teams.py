"""The members of GitHub's teams, from the Source to the commands that need them."""

import pytest

from sources.port import SourceError
from tests.fakes.github.server import TOKEN
from tests.support.home import Mandated

POLICY = '[sources.gh]\nallow = ["@acme/backend"]\n'


@pytest.mark.anyio
async def test_a_team_has_every_page_and_its_child_teams_and_costs_no_quota_while_it_stays(rig, github):
    people = [f"person-{number}" for number in range(110)]
    github.teams = {"acme/backend": ["agent", *people, "acme/db"], "acme/db": ["Dana", "person-1"]}
    source = rig.open()

    members, used = await source.team_members("acme/backend"), github.quota_used

    assert members == {str(github.account(login).id): login for login in [*people, "Dana"]}
    assert (await source.team_members("acme/backend"), github.quota_used) == (members, used)
    github.teams["acme/db"] = []
    assert [*(await source.team_members("acme/backend")).values()] == people


@pytest.mark.anyio
async def test_nobody_is_missed_when_someone_leaves_between_two_pages(rig, github, monkeypatch):
    github.page_limit, github.teams, whole = 2, {"acme/backend": ["ann", "ben", "cat", "dan"]}, github.members

    def members(team):
        found, github.teams[team] = whole(team), ["ben", "cat", "dan"]
        return found

    monkeypatch.setattr(github, "members", members)
    assert [*(await rig.open().team_members("acme/backend")).values()] == ["ben", "cat", "dan"]


@pytest.mark.anyio
async def test_a_refusal_names_what_the_app_or_the_token_lacks(rig, github, as_app):
    github.teams, github.scopes, app = {"acme/backend": ["ann"]}, "repo", rig.open(**as_app)

    for source, team, advice in (
        (app, "acme/backend", "give the App read access to the organization's Members"),
        (rig.open(), "acme/backend", "check the team's name.*`read:org`"),
        (app, "acme/..", "cannot be the name of a team"),
    ):
        with pytest.raises(SourceError, match=advice):
            await source.team_members(team)

    github.permissions["members"] = "read"
    assert [*(await app.team_members("acme/backend")).values()] == ["ann"]


def test_no_command_takes_a_team_that_was_not_read_for_an_empty_one(tmp_path, github, shop, database):
    config = f'{database}[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\n'
    mandated = Mandated(tmp_path, f'{config}api_url = "{github.api_url}"\ntoken_env = "GH"\n', POLICY, {"GH": TOKEN})
    github.open_issue(shop, "ann", "Typo", "@agent fix it")

    def doctor():
        return [each["level"] for each in mandated.rows("doctor", status=None) if "@acme/backend" in each["subject"]]

    assert "counts as empty here" in mandated("policy", "simulate", tmp_path / "draft.toml").err
    assert "`@acme/backend` cannot be read" in mandated("backfill", "--since", "1d", status=1).err
    assert "cannot be read, so it counts as empty" in mandated("policy", "simulate", tmp_path / "draft.toml").err
    assert (doctor(), mandated.rows("decisions")) == (["problem"], [])

    github.teams["acme/backend"] = ["ann"]
    mandated("backfill", "--since", "1d")

    assert (doctor(), [each["would_accept"] for each in mandated.rows("decisions")]) == (["ok"], [True])
    assert [each["place"] for each in mandated.rows("decisions")] == ["gh:acme/Shop"]
    assert "empty" not in mandated("policy", "simulate", tmp_path / "draft.toml").err
    mandated("verify", "--decisions")
    mandated("rebuild", "--check")
