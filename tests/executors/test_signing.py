"""Commits that the host signs."""

import re
import subprocess

import httpx
import pytest

from executors.port import Blocked
from tests.executors.test_repository import BRANCH, Work
from tests.support.gitea import PASSWORD

pytestmark = pytest.mark.anyio

EMAIL = "agent@example.org"


def make_key(file, kind="ed25519", passphrase=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    size = ["-b", "2048"] if kind == "rsa" else []
    subprocess.run(["ssh-keygen", "-q", "-t", kind, *size, "-N", passphrase, "-f", file], check=True)
    return file


def signing_work(folder, kind="ed25519", sandbox="none", **commits):
    key = make_key(folder / "home" / "commit-key", kind)
    (folder / "signers").write_text(f"{EMAIL} {key.with_suffix('.pub').read_text()}")
    return Work(folder, sandbox=sandbox, commits={"signing_key_file": "commit-key", "author_email": EMAIL} | commits)


def verdicts(work):
    """What git itself says of each signature, oldest first: G for good, N for none."""
    signers = f"gpg.ssh.allowedSignersFile={work.remote.path.parent / 'signers'}"
    return work.remote.git("-c", signers, "log", "--reverse", "--format=%G?", f"trunk..{BRANCH}").split()


async def test_a_repeat_gives_the_same_commits_and_later_turns_go_on_from_them(tmp_path):
    work = signing_work(tmp_path)
    await work.turn("put one; put two")
    first = await work.publish()
    assert first.commits == work.on_branch() == (await work.publish()).commits

    theirs = work.remote.commit({"theirs": "x"}, to=f"refs/heads/{BRANCH}", onto=BRANCH)
    work.remote.commit({"news": "x"})
    said = await work.turn("grep -c removed || :; git rev-parse HEAD; git merge -q --no-edit origin/trunk; put c")
    second = await work.publish()

    assert said.split("\n")[-3:-1] == ["0", theirs]
    assert work.on_branch() == (*first.commits, theirs, *second.commits[2:])
    assert verdicts(work) == ["G", "G", "N", "G", "G"]

    await work.turn("git commit -q --amend -m Reworded")
    assert (await work.publish()).commits[:-1] == second.commits[:-1]
    assert verdicts(work) == ["G", "G", "N", "G", "G"]


async def test_a_forks_commits_keep_their_ids(tmp_path):
    work = signing_work(tmp_path, "rsa")
    theirs = work.remote.commit({"theirs": "x"}, to="refs/pull/7/head")
    work.change(start="refs/pull/7/head")
    await work.turn("put mine")

    pushed = await work.publish()

    assert work.on_branch() == (theirs, *pushed.commits)
    assert verdicts(work) == ["N", "G"]


async def test_a_refusal_names_the_commit_that_the_agent_has_and_gives_it_no_signature(tmp_path):
    work = signing_work(tmp_path, sign_off=True)
    unsigned = (await work.turn("rm .git/hooks/prepare-commit-msg; put one; git rev-parse HEAD")).strip()

    await work.refused(f"Commit {unsigned[:12]} lacks a sign-off")
    assert (await work.turn("git rev-parse HEAD")).strip() == unsigned


async def test_the_key_never_enters_the_sandbox(tmp_path):
    work = signing_work(tmp_path, sandbox="bubblewrap")
    await work.turn(f"test ! -e {work.rig.home / 'commit-key'}")

    key = make_key(tmp_path / "tools" / "key")
    (tmp_path / "link").symlink_to(key.parent)
    shown = Work(tmp_path / "other", read_only=[str(tmp_path / "link")], commits={"signing_key_file": str(key)})
    result = await shown.rig.run(repository=shown.repository)
    assert result.outcome == "not_started"
    assert "could read the secret key" in result.cause


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda key: None, "cannot be read"),
        (lambda key: make_key(key, passphrase="secret"), "has a passphrase"),
        (lambda key: make_key(key, "ecdsa"), "must be an Ed25519 or RSA key"),
        (lambda key: key.write_text("ssh-ed25519 AAAA"), "is not an OpenSSH private key"),
    ],
)
async def test_doctor_names_what_is_wrong_with_the_key(tmp_path, spoil, fault):
    work = Work(tmp_path, sandbox="none", commits={"signing_key_file": "key"})
    spoil(work.rig.home / "key")

    (finding,) = [each for each in await work.rig.executor.check() if each.subject == "commit signing"]

    assert finding.level == "problem"
    assert fault in finding.message


async def test_without_its_key_the_host_pushes_nothing(tmp_path):
    work = Work(tmp_path, sandbox="none", commits={"signing_key_file": "key"})
    await work.turn("put one")
    with pytest.raises(Blocked, match=r"cannot be signed: signing_key_file .* cannot be read"):
        await work.publish()
    assert work.remote.branches() == ["trunk"]


def add_verified_key(gitea, user, key):
    """Gitea trusts a key once its owner has signed a challenge, which only the web pages offer."""
    public = key.with_suffix(".pub").read_text()
    fingerprint = user.post("/user/keys", title=str(key)[-40:], key=public)["fingerprint"]
    with httpx.Client(base_url=gitea.url, trust_env=False, timeout=60) as browser:
        browser.post("/user/login", data={"user_name": user.name, "password": PASSWORD})
        page = browser.get("/user/settings/keys", params={"verify_ssh": fingerprint}).text
        challenge = re.search(r"echo -n '(\w+)'", page)[1]
        sign = ["ssh-keygen", "-q", "-Y", "sign", "-n", "gitea", "-f", key]
        form = {"type": "verify_ssh", "title": "none", "content": public, "fingerprint": fingerprint}
        form |= {"signature": subprocess.check_output(sign, input=challenge, text=True)}
        browser.post("/user/settings/keys", data=form | {"_csrf": browser.cookies.get("_csrf", "")})


async def test_gitea_takes_the_commits_where_it_requires_signed_ones(tmp_path, gitea, gitea_shop):
    agent, work = gitea.user("agent"), signing_work(tmp_path)
    rule = {"rule_name": "mandated/*", "enable_push": True, "require_signed_commits": True}
    gitea.admin.post(f"{gitea_shop.path}/branch_protections", **rule)
    work.change(url=gitea_shop.clone_url, authorization=agent.authorization)
    await work.turn("put one; put two")
    with pytest.raises(Blocked, match="unverified commit"):
        await work.publish()

    add_verified_key(gitea, agent, work.rig.home / "commit-key")
    pushed = await work.publish()

    head = agent.get(f"{gitea_shop.path}/branches/{BRANCH}")["commit"]
    assert (head["id"], head["verification"]["verified"]) == (pushed.commits[-1], True)
