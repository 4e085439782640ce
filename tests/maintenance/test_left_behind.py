"""What an audit still finds of the work that a restore left behind."""

import csv
import io
from zipfile import ZipFile

from tests.executors.rig import Remote
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

AGENT = """
import os, subprocess
print("I read:", turn["request"]["text"])
print("The variables:", os.environ["NPM"], os.environ["API_KEY"], os.environ["STAGE"])
subprocess.run("date +%N >> notes && git add notes && git commit -qm Notes", shell=True, check=True)
call(tool="report", status="ready", summary="Done.", pull_request={"title": "Notes"})
"""
VARIABLES = 'pass_env = ["NPM"]\nenv = { API_KEY = "key-of-the-api", STAGE = "production" }'


def test_its_transcripts_flags_and_times_outlive_a_restore(tmp_path):
    config = f'{INBOX}repository = "{Remote(tmp_path).url}"\n{command_executor(AGENT, tmp_path, VARIABLES)}'
    mandated = Mandated(tmp_path, config, env={"NPM": "token-of-the-registry"})
    mandated("backup", backup := tmp_path / "backup.db")
    mandated.run(message(1, 1, "alice", "@agent use the password hunter2-hunter2"))
    mandated.run(message(2, 1, "carol", "and a test"), message(3, 1, "eve", "and my keys"))
    head = mandated.rows("log", "--type", "commits.pushed")[-1]["data"]["commits"][-1]
    mandated.apply(POLICY.replace("alice", "mei"))
    applied_at = mandated.rows("log", "--type", "policy.changed")[-1]["at"]

    for _ in range(2):
        mandated("restore", backup)
    merge = {
        "id": 4,
        "thread": "T-1/pr",
        "closed": "merged",
        "head": head,
        "reviews": [{"by": "carol", "commit": head}],
    }
    mandated.ingest(merge)

    (row,) = mandated.rows("changes")
    assert row["flags"] == ["reviewer_directed", "requester_removed", "unlisted_input", "unsandboxed"]
    assert (row["left_behind"], row["directed_by"], row["foreign_commits"]) == (True, ["carol", "eve"], [])
    assert "The variables: [secret] [secret] production" in mandated.transcript("inbox:1")
    assert "left behind" in mandated("why", head).out

    mandated("redact", "inbox:1", "--yes")
    assert "hunter2" not in mandated("export", "--texts").out
    mandated("evidence", pack := tmp_path / "pack.zip")
    mandated("verify", pack)
    with ZipFile(pack) as files:
        assert b"The variables" in files.read("texts.jsonl")
        assert list(csv.DictReader(io.StringIO(files.read("policy.csv").decode("utf-8-sig"))))[-1]["at"] == applied_at
