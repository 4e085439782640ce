"""Only the Ticket's own issue can be closed by the agent's words."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from eventlog.outside_text.closing_words import without_closing_words
from sources.forge.defusing import defuse_title
from sources.port import Proposal, Request
from tests.executors.test_repository import BRANCH, Work
from tests.executors.test_signing import signing_work, verdicts
from tests.fakes.intake import until
from tests.sources.gitea.rig import GiteaRig, reply
from tests.support.home import Mandated, command_executor

OWN = ("#12", "GH-12", "acme/shop#12", "https://forge.example/acme/shop/issues/12")


@pytest.mark.parametrize(
    "text",
    [
        *("should resolve |#57", "CLOSES: |#57", "Fixed\n|#57", "reopens |!57", "fixes |gh-57", "fix(|#57): a typo"),
        *("closed |other/shop#12", "fixes #12, fixes |#123", "`fixes |#57`", "**Fixes** `|#57`", "hot-fix |bob#57"),
        *("fixes |https://forge.example:3000/acme/shop/pulls/12", "fixes |[this][1]\n\n[1]: /acme/shop/issues/57"),
        *("fixes |<https://forge.example/a/b/issues/57>", "fixes |&#35;57", "修复 fixes\u00a0|#57"),
        *("Fixes #12.", "closes Acme/Shop#12 and #57", f"Resolves {OWN[3]}", "prefixes #57", "Fix [it](http://a.b)"),
    ],
)
def test_a_word_goes_between_the_keyword_and_any_other_issue(text):
    expected = text.replace("|", "issue ")
    assert without_closing_words(text.replace("|", ""), OWN) == expected == without_closing_words(expected, OWN)


def test_markup_inside_a_word_and_a_cut_number_close_nothing():
    assert without_closing_words("f&#105;xes #57, fi**x**es #57") == "f& #105;xes #57, fi* * x* * es #57"
    assert not any(defuse_title("x" * size + " fixes #12", OWN).endswith("fixes #1") for size in range(230, 256))


@pytest.mark.anyio
@pytest.mark.parametrize("signed", [False, True])
async def test_commit_messages_are_changed_once_and_later_turns_go_on_from_them(tmp_path, signed):
    work = signing_work(tmp_path) if signed else Work(tmp_path, sandbox="none")
    work.change(own_issue=OWN)
    await work.turn("put a; git commit -q --amend -m 'Fixes #12' -m 'Should resolve #57.'; put b")
    first = await work.publish()
    await work.turn("put c")
    second = await work.publish()

    assert first.commits == second.commits[:2]
    assert second.commits == work.on_branch()
    assert work.remote.git("log", "-1", "--format=%B", first.commits[0]) == "Fixes #12\n\nShould resolve issue #57."
    assert not signed or verdicts(work) == ["G"] * 3


@pytest.mark.anyio
@pytest.mark.parametrize("style", ["merge", "squash"])
async def test_merging_on_gitea_closes_the_own_issue_and_nothing_else(gitea, tmp_path, style):
    rig = GiteaRig(gitea.create_repository(), tmp_path)
    shop, source = rig.shop, rig.open()
    own, other, closed = (rig.issue(rig.alice, "") for _ in range(3))
    rig.alice.patch(f"{rig.path}/issues/{closed}", state="closed")
    names = (f"#{other}", f"!{other}", f"{shop.full_name}#{other}", f"{gitea.url}/{shop.full_name}/issues/{other}")
    words = "".join(f"Fixes {name} and (CLOSES: {name}) `a resolved {name} b`\n" for name in names)
    words += f"reopens #{closed}\n\ncloses #{own}"

    remote = await source.forge.remote(f"forge:{shop.full_name}", None, Request(sent_at=datetime.now(UTC)))
    work = Work(tmp_path, sandbox="none")
    work.repository = replace(work.repository, url=remote.url, authorization=remote.authorization, own_issue=("#1",))
    await work.turn(f"put a; git commit -q --amend -m '{words}'")
    await work.publish()
    texts = {"title": f"This should resolve #{other}", "body": words, "request": "a request", "policy": "abc"}
    where = {"place": f"forge:{shop.full_name}", "branch": BRANCH, "base": "main", "current": None}
    opened = await rig.open(draft=False).forge.propose(Proposal(ticket="T-1", own_issue=("#1",), **where, **texts))
    await source.channel.send([reply(opened.thread, words)])
    await rig.aclose()

    pull = rig.alice.get(f"{rig.path}/pulls/4")
    merge = {"Do": style, "MergeTitleField": pull["title"], "MergeMessageField": pull["body"]}
    await until(lambda: rig.alice.http.post(f"{rig.path}/pulls/4/merge", json=merge).is_success)
    # Gitea reads the pushed commits in the background, and notes each reference that it finds.
    await until(lambda: "commit_ref" in [each["type"] for each in rig.alice.get(f"{rig.path}/issues/{own}/timeline")])
    states = [rig.alice.get(f"{rig.path}/issues/{number}")["state"] for number in (own, other, closed)]
    assert states == ["closed", "open", "closed"]


AGENT = """
import subprocess
subprocess.run(["git", "commit", "-q", "--allow-empty", "-m", "Fixes #1, fixes #2"], check=True)
red = [each["text"] for each in turn["history"] if each["key"] in turn["failing_checks"]]
call(tool="report", status="ready", summary=f"Red: {red}", pull_request={"title": "Closes #1, closes #2", "body": ""})
"""


@pytest.mark.parametrize("asked_on", ["issues", "pulls"])
def test_the_own_issue_is_the_one_that_was_asked_on_and_never_a_pull_request(gitea, gitea_shop, tmp_path, asked_on):
    shop, alice, token = gitea_shop, gitea.user("alice"), gitea.user("agent").token
    commit = shop.commit(alice, {"a.txt": "one"}, new_branch="work")
    alice.post(f"{shop.path}/statuses/{commit}", state="failure", context="ci", description=f"\x1b[31mbad {token}")
    alice.post(f"{shop.path}/{asked_on}", title="Work", head="work", base="main")
    comment = alice.post(f"{shop.path}/issues/1/comments", body="@agent fix it")
    source = f'kind = "gitea"\napi_url = "{gitea.api_url}"\nbot = "agent"\nrepositories = ["{shop.full_name}"]\n'
    source += 'token_env = "TOKEN"\npoll_seconds = 0\non_pull_request = "commit"\n'
    config = f"[sources.forge]\n{source}{command_executor(AGENT, tmp_path)}"
    mandated = Mandated(tmp_path, config, '[sources.forge]\nallow = ["alice"]', {"TOKEN": token})
    payload = {"action": "created", "comment": comment, "sender": comment["user"], "repository": alice.get(shop.path)}

    mandated.run({"event": "issue_comment", "payload": payload | {"issue": alice.get(f"{shop.path}/issues/1")}})

    (pull,) = alice.get(f"{shop.path}/pulls")
    message = alice.get(f"{shop.path}/branches/{pull['head']['ref']}")["commit"]["message"].strip()
    if asked_on == "issues":
        assert (message, pull["title"]) == ("Fixes #1, fixes issue #2", "WIP: Closes #1, closes issue #2")
    else:
        assert (message, pull["title"]) == ("Fixes issue #1, fixes issue #2", "Work")
        assert "\\nbad [secret]" in mandated.ticket()["reports"][0]["summary"]
