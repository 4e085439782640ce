"""The members of a team on the real server."""

from uuid import uuid4

import pytest

from sources.forge import client
from sources.port import SourceError

pytestmark = pytest.mark.anyio


async def test_people_join_leave_and_change_their_names(rig, monkeypatch):
    monkeypatch.setattr(client, "PER_PAGE", 2)
    gitea, source, name = rig.gitea, rig.open(), f"u{uuid4().hex[:8]}"
    account = str(gitea.user(name).get("/user")["id"])
    gitea.create_team(rig.shop.owner, "Aardvarks")
    team = gitea.create_team(rig.shop.owner, "Web", "agent", "alice", "bob")

    async def members():
        return await source.team_members(f"{rig.shop.owner}/web")

    assert sorted((await members()).values()) == ["alice", "bob"]
    gitea.admin.put(f"{team}/members/{name}")
    assert (await members())[account] == name
    gitea.admin.post(f"/admin/users/{name}/rename", new_username=f"{name}-new")
    gitea.admin.delete(f"{team}/members/alice")
    assert await members() == {account: f"{name}-new", str(rig.bob.get("/user")["id"]): "bob"}


async def test_a_refusal_names_its_cause_and_the_fix(rig):
    gitea, owner = rig.gitea, rig.shop.owner
    gitea.create_team(owner, "web", "alice")

    async def refusal(team, **environ):
        with pytest.raises(SourceError) as refused:
            await rig.open(rig.environ | environ).team_members(team)
        return str(refused.value)

    outside = await refusal(f"{owner}/web")
    assert outside.startswith(f"agent is not in {owner},")
    assert outside.endswith(f"add agent to the team `web` of {owner}")
    gitea.create_team(owner, "bots", "agent")
    assert "agent is not in the team," in await refusal(f"{owner}/web")
    assert "has no team `wbe`" in await refusal(f"{owner}/wbe")
    assert "finds no organization nowhere" in await refusal("nowhere/web")
    assert "read:organization" in await refusal(f"{owner}/bots", TOKEN=gitea.create_token("agent", ["read:user"]))
