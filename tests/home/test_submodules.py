"""Which submodules a Ticket gets from its Source, and a whole Ticket in a repository that has one."""

import pytest

from executors.port import Refusal
from mandated.home.folder import Home
from mandated.home.installation import Installation
from tests.executors.rig import _git
from tests.executors.test_signing import make_key
from tests.fakes.github.server import TOKEN
from tests.support.home import Mandated, command_executor, message

pytestmark = pytest.mark.anyio

NO_SOURCE, UNREADABLE, TOO_PRIVATE = "no Source hosts them", "the Source may not read them", "more private"


async def outcome(installation, parent, url):
    try:
        return (await installation.submodules.access(parent, url)).repository.url
    except Refusal as reason:
        return TOO_PRIVATE if TOO_PRIVATE in str(reason) else str(reason)


async def test_a_submodule_must_be_readable_and_no_more_private_than_its_parent(github, tmp_path):
    for visibility in ("public", "internal", "private"):
        for name in (f"acme/{visibility}", f"acme/{visibility}-lib", f"other/{visibility}"):
            github.create_repository(name, visibility=visibility)
    github.create_repository("listed/private", visibility="private")
    config = f"""
        [sources.gh]
        kind = "github"
        bot = "agent"
        repositories = ["acme/public", "acme/internal", "acme/private", "listed/private"]
        api_url = "{github.api_url}"
        token_env = "GH_TOKEN"
    """
    (tmp_path / "mandated.toml").write_text(config)
    installation = Installation(Home(tmp_path), {"GH_TOKEN": TOKEN})

    def url(name):
        return f"{github.url}/{name}.git"

    expected = {
        ("acme/public", url("other/public")): url("other/public"),
        ("acme/public", url("acme/internal-lib")): TOO_PRIVATE,
        ("acme/public", url("acme/private-lib")): TOO_PRIVATE,
        ("acme/internal", url("acme/internal-lib")): url("acme/internal-lib"),
        ("acme/internal", url("acme/private-lib")): TOO_PRIVATE,
        ("acme/private", "git@127.0.0.1:acme/private-lib.git"): url("acme/private-lib"),
        ("acme/private", url("listed/private")): url("listed/private"),
        ("acme/private", url("other/private")): TOO_PRIVATE,
        ("acme/private", url("acme/unseen")): UNREADABLE,
        ("acme/private", "https://elsewhere.invalid/acme/private-lib.git"): NO_SOURCE,
        ("acme/private", "gh:acme/private-lib"): NO_SOURCE,
        ("acme/private", str(tmp_path)): NO_SOURCE,
        ("acme/private", f"file://{tmp_path}"): NO_SOURCE,
    }
    try:
        assert {(parent, to): await outcome(installation, url(parent), to) for parent, to in expected} == expected
        assert await outcome(installation, "/srv/shop.git", url("acme/private-lib")) == TOO_PRIVATE
        parents = url("acme/public"), "https://elsewhere.invalid/acme/shop.git"
        found = [await installation.submodules.access(parent, url("other/public")) for parent in parents]
        assert [each.is_public for each in found] == [True, False]
    finally:
        await installation.aclose()


async def test_on_gitea_what_only_accounts_can_read_does_not_go_into_a_public_repository(gitea, gitea_shop, tmp_path):
    library = gitea.create_repository("lib", writers=["agent"])
    sibling = gitea.create_repository("app", owner=library.owner, writers=["agent"])
    gitea.admin.patch(f"/orgs/{library.owner}", visibility="limited")
    (tmp_path / "mandated.toml").write_text(gitea_source(gitea, gitea_shop))
    installation = Installation(Home(tmp_path), {"GITEA_TOKEN": gitea.user("agent").token})
    try:
        assert await outcome(installation, gitea_shop.clone_url, library.clone_url) == TOO_PRIVATE
        assert await outcome(installation, sibling.clone_url, library.clone_url) == library.clone_url
    finally:
        await installation.aclose()


def gitea_source(gitea, shop):
    return f"""
        [sources.forge]
        kind = "gitea"
        bot = "agent"
        repositories = ["{shop.full_name}"]
        api_url = "{gitea.api_url}"
        token_env = "GITEA_TOKEN"
        write_seconds = 0
    """


AGENT = """
import subprocess
subprocess.run("cp lib/README.md copy.md && git add --all && git commit -qm Copy", shell=True, check=True)
call(tool="report", status="ready", summary="Copied.", pull_request={"title": "Copy"})
"""


def test_on_gitea_a_ticket_reads_its_private_submodule_and_the_log_has_the_signed_commit(gitea, tmp_path):
    shop, agent = gitea.create_repository(private=True, writers=["agent"]), gitea.user("agent")
    library = gitea.create_repository("lib", owner=shop.owner, private=True, writers=["agent"])
    clone = tmp_path / "person"
    _git(tmp_path, "clone", shop.url_for(agent), "person")
    _git(clone, "-c", f"http.extraHeader=Authorization: {agent.authorization}", "submodule", "add", "../lib.git")
    _git(clone, "commit", "--message=Add the library")
    _git(clone, "push")
    config = f"""
        {gitea_source(gitea, shop)}
        [sources.inbox]
        kind = "inbox"
        repository = "forge:{shop.full_name}"
        {command_executor(AGENT, tmp_path, 'commits = {signing_key_file = "key"}')}
    """
    mandated = Mandated(tmp_path, config, env={"GITEA_TOKEN": agent.token})
    make_key(mandated.path / "key")

    mandated.run(message("1", "t", "alice", "@agent copy the README"), source="inbox")

    (pull,) = agent.get(f"{shop.path}/pulls")
    pushed = agent.get(f"{shop.path}/git/commits/{pull['head']['sha']}")
    assert "BEGIN SSH SIGNATURE" in pushed["commit"]["verification"]["signature"]
    assert mandated.ticket()["commits"] == [pushed["sha"]]
    assert "T-1" in mandated("why", pushed["sha"]).out
    copy = agent.http.get(f"{shop.path}/raw/copy.md", params={"ref": pushed["sha"]}).text
    assert copy == agent.http.get(f"{library.path}/raw/README.md").text
