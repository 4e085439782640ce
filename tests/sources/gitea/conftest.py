import pytest

from sources.forge import issue_changes
from sources.gitea import source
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
