"""Gitea Actions, with the test in the place of a runner."""

import pytest

pytestmark = pytest.mark.anyio

WORKFLOW = "{name: CI, 'on': pull_request, jobs: {test: {runs-on: here, steps: [{run: make}]}}}"


def open_pull_request(rig):
    agent = rig.gitea.user("agent")
    commit = rig.shop.commit(agent, {".gitea/workflows/ci.yml": WORKFLOW}, new_branch="work")
    agent.post(f"{rig.path}/pulls", title="Work", head="work", base="main")
    rig.intake.watch(rig.thread(1), pull_request=True, head=commit)


async def test_a_failed_job_comes_with_its_log_unless_it_ran_for_another_pull_request(rig, finish_job):
    open_pull_request(rig)
    await rig.start()

    await finish_job("FAILURE", "1 test failed")
    (failure,) = await rig.poll()
    assert failure.url == f"{rig.gitea.url}/{rig.shop.full_name}/actions/runs/1/jobs/0"
    assert (await rig.source.backstory(rig.thread(1)))[-1].text.endswith("The end of its log:\n1 test failed")

    rig.bob.post(f"{rig.path}/branches", new_branch_name="copy", old_branch_name="work")
    rig.bob.post(f"{rig.path}/pulls", title="The same commit", head="copy", base="main")
    await finish_job("FAILURE", "words of another")
    assert await rig.source.backstory(rig.thread(1)) == []


@pytest.mark.parametrize("rig", ["private"], indirect=True)
async def test_a_private_log_needs_a_password_or_an_owner_and_a_cancelled_job_is_no_failure(rig, finish_job):
    open_pull_request(rig)
    await rig.start()
    await finish_job("CANCELLED")
    assert await rig.poll() == []

    rig.shop.commit(rig.gitea.user("agent"), {"a.txt": "one"}, branch="work")
    await finish_job("FAILURE", "1 test failed")

    assert (await rig.source.backstory(rig.thread(1)))[-1].text.endswith("set `password_env`")
    signed_in = rig.open(password_env="PASSWORD")
    assert (await signed_in.backstory(rig.thread(1)))[-1].text.endswith("1 test failed")
    owner = rig.open(rig.environ | {"TOKEN": rig.gitea.admin.token}, bot="owner")
    assert (await owner.backstory(rig.thread(1)))[-1].text.endswith("1 test failed")
