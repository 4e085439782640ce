import httpx
import pytest

from sources.forge import issue_changes
from sources.gitea import source
from tests.fakes.intake import until
from tests.sources.gitea.rig import GiteaRig


@pytest.fixture
async def rig(request, gitea, tmp_path, monkeypatch):
    """For a public repository, unless the test's parameter says "private". Alice and Bob may write, Mallory not."""
    # A busy machine must not turn a lookup into a timeout.
    monkeypatch.setattr(source.GiteaSource, "lookup_seconds", 60)
    monkeypatch.setattr(issue_changes, "_WEBHOOK_SECONDS", 0)
    private = getattr(request, "param", "public") == "private"
    rig = GiteaRig(gitea.create_repository(writers=("agent", "alice", "bob"), private=private), tmp_path)
    yield rig
    await rig.aclose()


@pytest.fixture
def finish_job(rig):
    token = rig.gitea.admin.post(f"{rig.path}/actions/runners/registration-token")["token"]
    with httpx.Client(base_url=f"{rig.gitea.url}/api/actions/runner.v1.RunnerService", timeout=60) as api:
        runner = api.post("/Register", json={"name": "here", "token": token, "labels": ["here"]}).json()["runner"]
        api.headers.update({"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]})

        async def finish_job(result, output="nothing"):
            fetched = {}
            await until(lambda: fetched.update(api.post("/FetchTask", json={}).json()) or "task" in fetched)
            task, rows = fetched["task"]["id"], [{"time": "2026-01-01T00:00:00Z", "content": output}]
            api.post("/UpdateLog", json={"taskId": task, "rows": rows, "noMore": True}).raise_for_status()
            api.post("/UpdateTask", json={"state": {"id": task, "result": f"RESULT_{result}"}}).raise_for_status()

        yield finish_job
