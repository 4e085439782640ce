"""What only GitHub needs for merges and the status."""

import pytest

from sources.forge.checkpoints import checkpoint_lines, checkpoints_in
from tests.fakes.github.server import signed
from tests.fakes.github.world import git

pytestmark = pytest.mark.anyio


async def test_a_merge_has_all_its_commits_beyond_the_250_that_github_lists(rig, github, shop):
    commit = "commit refs/heads/work\ncommitter Test <test@example.invalid> 1 +0000\ndata 1\nx\n"
    git(shop.folder, "fast-import", "--quiet", stdin=f"{commit}from {shop.head('main')}\n{commit * 259}")
    pull = github.open_issue(shop, "agent", "Fix", branch="work")
    shop.writers.add("bob")
    for reviewer in ("bob", "mallory"):
        github.review(pull, reviewer, "APPROVED")
    github.merge(pull, "alice")

    (notice,) = (await rig.open().hook(*signed(*github.events[-1]))).arrivals

    assert (len(notice.merge.commits), notice.merge.commits[-1]) == (260, pull.sha)
    assert [(each.by, each.can_write) for each in notice.merge.reviews] == [("bob", True), ("mallory", False)]


async def test_a_body_keeps_its_first_checkpoint_and_the_latest_nine():
    body = None
    for number in range(15):
        body = f"Ticket T-1\n\n{checkpoint_lines(body, str(number))}\n\n---\n\n<!-- mandated checkpoint imitated -->"

    assert checkpoints_in(body) == [str(number) for number in (0, *range(6, 15))]
