"""What a real Gitea says when it will not take a push."""

import base64

import pytest

from executors.port import Blocked, Repository
from tests.executors.test_repository import BRANCH, Work

pytestmark = pytest.mark.anyio


async def test_each_refusal_needs_a_person_and_gives_giteas_own_reason(tmp_path, gitea, gitea_shop):
    work, agent, admin, path = Work(tmp_path, sandbox="none"), gitea.user("agent"), gitea.admin, gitea_shop.path
    authorization = "Basic " + base64.b64encode(f"agent:{agent.token}".encode()).decode()
    work.repository = Repository(url=gitea_shop.clone_url, authorization=authorization, branch=BRANCH)
    await work.turn("put a")

    async def reason():
        with pytest.raises(Blocked) as blocked:
            await work.publish()
        print(blocked.value)
        assert gitea.url not in str(blocked.value)
        return str(blocked.value)

    rule = f"{path}/branch_protections/mandated%2F*"
    admin.post(f"{path}/branch_protections", rule_name="mandated/*", enable_push=False)
    assert "protected branch" in await reason()
    admin.patch(rule, enable_push=True, require_signed_commits=True)
    assert "unverified commit" in await reason()
    admin.delete(rule)

    gitea_shop.allow(agent, "read")
    assert "permission denied" in await reason()
    gitea_shop.allow(agent)

    admin.patch(path, archived=True)
    assert "archived" in await reason()
    admin.patch(path, archived=False)

    assert (await work.publish()).commits == (agent.get(f"{path}/branches/{BRANCH}")["commit"]["id"],)
