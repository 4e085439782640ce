"""Replies, pull requests and `doctor` on a real Gitea."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from sources.port import Proposal, Request, Undeliverable
from tests.fakes.intake import until
from tests.sources.gitea.rig import next_second, reply

pytestmark = pytest.mark.anyio


async def test_an_answer_to_an_inline_comment_goes_to_its_line_once(rig):
    number, commit = rig.pull(rig.alice)
    await rig.start()
    rig.review(rig.bob, number, "COMMENT", inline=["@agent why?"])
    (question,) = await rig.poll()
    answer, channel = reply(question.thread, "because", question.facts), rig.source.channel

    await channel.send([answer, replace(answer, maybe_sent=True)])
    await channel.send([replace(answer, key="k-2", in_reply_to={"review_thread": "999999"})])

    _, review = rig.bob.get(f"{rig.path}/pulls/{number}/reviews")
    (posted,) = rig.bob.get(f"{rig.path}/pulls/{number}/reviews/{review['id']}/comments")
    assert (posted["path"], posted["position"], posted["body"].split()[-1]) == ("a.txt", 2, "because")
    assert len(rig.bob.get(f"{rig.path}/issues/{number}/comments")) == 1
    assert await rig.poll() == []
    with pytest.raises(Undeliverable, match="cannot resolve"):
        await channel.resolve(question.thread, question.facts)
    with pytest.raises(Undeliverable, match="no comments on commits"):
        await channel.send([reply(f"forge:{rig.shop.full_name}@{commit}", "fixed")])


async def test_an_answer_that_gitea_had_only_drafted_when_it_was_cut_off_appears_once(rig):
    number, _ = rig.pull(rig.alice)
    await rig.start()
    rig.review(rig.bob, number, "COMMENT", inline=["@agent why?"])
    (question,) = await rig.poll()
    rig.review(rig.gitea.user("agent"), number, "PENDING", "half done", inline=["because"])

    await rig.source.channel.send([reply(question.thread, "because", question.facts, maybe_sent=True)])

    _, review = rig.bob.get(f"{rig.path}/pulls/{number}/reviews")
    assert review["comments_count"] == 1


async def test_a_reply_follows_a_rename_and_gitea_shows_it_as_mere_text(rig):
    number = rig.issue(rig.alice, "")
    rig.gitea.admin.patch(rig.path, name="store")
    text = r"@bob ![a](a.png) [[b.png]] \[\[c.png]] &#91;[d.png]] <img src=e.png> <video src=f.mp4>"

    await rig.open().channel.send([reply(rig.thread(number), text)])

    (posted,) = rig.alice.get(f"/repos/{rig.shop.owner}/store/issues/{number}/comments")

    def shown(text):
        html = rig.alice.http.post("/markdown", json={"Text": text, "Mode": "comment"}).text
        return [part for part in ("<img", "<video", '/bob"') if part in html]

    assert (len(shown(text)), shown(posted["body"])) == (3, [])


@pytest.mark.parametrize("rig", ["private"], indirect=True)
async def test_a_pull_request_is_opened_once_and_stays_a_draft_until_a_person_says_otherwise(rig):
    forge, place = rig.open().forge, f"forge:{rig.shop.full_name}"
    rig.shop.commit(rig.gitea.user("agent"), {"a.txt": "one"}, new_branch="agent/T-1")
    texts = {"title": "Fix it", "body": "Done.", "request": "a request", "policy": "abc"}
    proposal = Proposal(ticket="T-1", place=place, branch="agent/T-1", base="main", current=None, **texts)

    async def title_after(title):
        assert (await forge.propose(replace(proposal, title=title))).thread == rig.thread(1)
        return rig.alice.get(f"{rig.path}/pulls/1")["title"]

    assert [await title_after(title) for title in ("Fix it", "Fix more")] == ["WIP: Fix it", "WIP: Fix more"]
    rig.alice.patch(f"{rig.path}/pulls/1", title="Fix more")
    assert await title_after("Fix all") == "Fix all"

    remote = await forge.remote(place, None, Request(sent_at=datetime.now(UTC)))
    git = ["git", "-c", f"http.extraHeader=Authorization: {remote.authorization}", "ls-remote", remote.url]
    assert b"refs/heads/agent/T-1" in subprocess.check_output(git)
    assert (await forge.is_public(place), await forge.is_public(f"{place}-unknown")) == (False, None)


async def test_a_repository_is_public_unless_it_or_its_owner_is_private(rig):
    forge, place = rig.open().forge, f"forge:{rig.shop.full_name}"
    for visibility, public in (("limited", [place]), ("private", [])):
        rig.gitea.admin.patch(f"/orgs/{rig.shop.owner}", visibility=visibility)
        assert await forge.public_places() == public


async def test_work_on_a_fork_starts_from_the_commit_that_the_requester_saw(rig):
    fork = type(rig.shop)(rig.gitea, rig.mallory.post(f"{rig.path}/forks", name=rig.shop.owner))
    seen = fork.commit(rig.mallory, {"a.txt": "harmless"}, new_branch="work")
    rig.mallory.post(f"{rig.path}/pulls", title="Work", head="mallory:work", base="main")
    rig.add_webhook()
    await rig.start()
    next_second()

    rig.comment(rig.alice, 1, "@agent finish it")
    later = fork.commit(rig.mallory, {"a.txt": "harmful"}, branch="work")
    await until(lambda: later in str(rig.alice.get(f"{rig.path}/issues/1/timeline")))

    (request,) = (each for each in await rig.poll() if each.addressed)
    await rig.hooks("created")
    assert request.facts == rig.source.read(rig.line())[0].facts == {"head": seen, "base": "main"}
    asked = Request(sent_at=request.sent_at)
    assert (await rig.source.forge.remote(f"forge:{rig.shop.full_name}", request.thread, asked)).start == seen

    rig.mallory.patch(f"{rig.path}/pulls/1", state="closed")
    fork.commit(rig.mallory, {"a.txt": "never shown"}, branch="work")
    asked = Request(sent_at=request.sent_at + timedelta(hours=1))
    assert (await rig.source.forge.remote(f"forge:{rig.shop.full_name}", request.thread, asked)).start == later


@pytest.mark.parametrize("rig", ["private"], indirect=True)
async def test_doctor_names_what_is_missing(rig):
    async def complaints(token=rig.environ["TOKEN"], **changes):
        findings = await rig.open(rig.environ | {"TOKEN": token}, **{"password_env": "PASSWORD"} | changes).check()
        return " | ".join(finding.message for finding in findings if finding.level != "ok")

    assert await complaints() == ""
    assert "the token in $TOKEN is wrong" in await complaints("0" * 40)
    assert "those of 'alice'" in await complaints(rig.alice.token)
    assert "read:user" in await complaints(rig.gitea.create_token("agent", ["write:issue"]))
    reading = rig.gitea.create_token("agent", ["read:user", "read:issue", "read:repository"])
    assert await complaints(reading) == "the token lacks write:issue and write:repository"
    assert "not found" in await complaints(repositories=(f"{rig.shop.owner}/other",))
    assert "set `password_env`" in await complaints(password_env=None)
    assert "set `password_env`" in await complaints(password_env=None, repositories=(f"{rig.shop.owner}/*",))
    rig.shop.allow(rig.gitea.user("agent"), "read")
    assert "give its account write access" in await complaints()
    assert f"cannot push branches to {rig.shop.full_name};" in await complaints(repositories=(f"{rig.shop.owner}/*",))


async def test_doctor_asks_for_the_password_wherever_reading_needs_a_sign_in(rig):
    async def warnings():
        return [finding.message for finding in await rig.open().check() if finding.level != "ok"]

    assert await warnings() == []
    rig.gitea.admin.patch(f"/orgs/{rig.shop.owner}", visibility="limited")
    (warning,) = await warnings()
    assert f"{rig.shop.full_name} needs a sign-in" in warning
