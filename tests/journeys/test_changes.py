"""From a request to `changes`, with real git and an inbox."""

import csv
import io

from tests.histories.make import HERE, home_with
from tests.support.home import INBOX, Mandated, command_executor, message

AGENT = """
import subprocess
subprocess.run("seq 3 >> notes.txt; git add .; git commit -qm Work", shell=True, check=True)
call(tool="report", status="ready", summary="Done.", pull_request={"title": "A change"})
"""
PUBLISHES = 'call(tool="report", status="ready", summary="Done.", pull_request={"title": "A change"})'


def merged(id, ticket, head="4be02f1", **more):
    facts = {
        "merged_by": "dave",
        "merge_commit": str(id) * 40,
        "head": head,
        "reviews": [{"by": "carol", "commit": head}],
    }
    return {"id": id, "thread": f"{ticket}/pr", "closed": "merged"} | facts | more


def pushed_head(mandated):
    return [each for each in mandated.rows("log") if each["type"] == "commits.pushed"][-1]["data"]["commits"][-1]


def test_each_push_and_each_merge_of_a_ticket_is_on_record(tmp_path, remote):
    mandated = Mandated(tmp_path, INBOX + f'repository = "{remote.path}"\n' + command_executor(AGENT, tmp_path))
    mandated.run(message(1, 12, "alice", "@agent take notes"))
    mandated.run(message(2, "T-1/pr", "bob", "more, please"))
    head = pushed_head(mandated)
    mandated.run(merged(3, "T-1", head, merged_by="=dave()"), merged(4, "T-1", head, merge_commit="3" * 40))
    mandated.run(message(5, 12, "alice", "and again"))
    mandated.run(merged(6, "T-1", "f" * 40))

    first, second = mandated.rows("changes")
    assert first["reviews"] == [{"by": "carol", "commit": head, "independent": True, "fault": None}]
    assert (first["head"], first["directed_by"], first["flags"]) == (head, ["bob"], ["unlisted_input", "unsandboxed"])
    assert second["foreign_commits"] == ["f" * 40]
    told = mandated.one("why", head)
    assert "inbox:2 from bob (not listed)" in told["answer"]
    assert [each["quote"] for each in told["story"] if "host pushed" in each["text"]] == ["3\t0\tnotes.txt\n"] * 3
    sheet = list(csv.DictReader(io.StringIO(mandated("changes", "--csv", "--flagged").out.lstrip("\ufeff"))))
    assert (sheet[0]["merged_by"], sheet[0]["reviews"]) == ("'=dave()", f"carol@{head}")
    assert "unlisted_input" in mandated("changes", "--place", "inbox").out


def test_a_restore_keeps_the_merges_even_of_tickets_that_it_leaves_behind(each_database):
    mandated = each_database
    mandated.configure((mandated.path / "mandated.toml").read_text() + command_executor(PUBLISHES, mandated.folder))
    mandated.run(message(1, 1, "alice", "@agent one"))
    backup = mandated.one("backup", mandated.folder)["backup"]
    mandated.run(message(2, 2, "alice", "@agent two"), message(3, 3, "alice", "@agent three"))
    mandated.run(merged(4, "T-1"), merged(5, "T-2"))
    before = mandated.rows("changes")

    for _ in range(2):
        mandated("restore", backup)
        after = mandated.rows("changes")
        assert [row["left_behind"] for row in after] == [False, True]
        assert [row | {"position": 0, "left_behind": 0} for row in after] == [
            row | {"position": 0, "left_behind": 0} for row in before
        ]
    mandated("resume")
    mandated.run(merged(6, "T-3"), message(7, 7, "carol", "@agent four"))
    mandated.run(merged(8, "T-2"))

    rows = mandated.rows("changes")
    assert [(row["tickets"], row["request"]) for row in rows[2:]] == [(["T-3"], "inbox:3"), (["T-2"], "inbox:7")]
    assert "dave merged" in mandated.one("why", "5" * 40)["answer"]
    mandated("rebuild", "--check")


def test_a_merge_of_release_0_1_is_listed_without_guesses(tmp_path):
    mandated = home_with(HERE / "0.1.db", tmp_path)
    mandated("upgrade")

    (row,) = mandated.rows("changes")
    assert (row["ticket"], row["requester"], row["merge_commit"]) == ("T-1", "alice", "b" * 40)
    assert [row[name] for name in ("head", "reviews", "approvals", "executor", "agent", "model")] == [None] * 6
    assert "unreviewed" not in row["flags"]
    assert "Its reviews were not recorded." in mandated.one("why", "T-1")["answer"]
