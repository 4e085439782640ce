"""The SQL views of Tickets, merges and tokens say what the commands say."""

import re
import shutil
from collections import Counter
from contextlib import chdir

import pytest

from tests.audit.packs import FROZEN, HEAD, merged
from tests.fakes.agent_model import AgentModel
from tests.queries.test_views import MANUAL, query
from tests.support.home import INBOX, Mandated, command_executor, message

SECRET = "hunter2-hunter2"
AGENT = """
import os, urllib.request
headers = {"authorization": "Bearer " + os.environ["KEY"], "content-type": "application/json"}
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]}).encode()
urllib.request.urlopen(urllib.request.Request(os.environ["URL"] + "/chat/completions", body, headers)).read()
call(tool="report", status="ready", summary="Done.", pull_request={"title": "A fix"})
"""


def worked(folder):
    """T-1 is merged, and T-2 awaits review. Each used 17 tokens."""
    with AgentModel("the-model-key") as model:
        tables = 'env = { URL = "{model_url}", KEY = "{model_key}" }\n[executor.model]\napi_key_env = "K"\n'
        tables += f'base_url = "{model.base_url}"\nprice_per_million = {{ input = 3, output = 15 }}\n'
        home = Mandated(folder, INBOX + command_executor(AGENT, folder, tables), env={"K": "the-model-key"})
        home.run(message(1, 1, "alice", f"@agent use {SECRET}", place="Web"), message(2, 2, "carol", "@agent 登录"))
    home.run(merged(1, head=HEAD))
    return home


def view(home, name):
    # The first column can be a time, which two turns may share.
    return [row._asdict() for row in query(home, f"SELECT * FROM {name} ORDER BY 1, 2, 3")]


def agreed_views(home):
    tickets, changes, used = (view(home, name) for name in ("ticket_summary", "merged_changes", "token_usage"))
    listed = {each["id"]: each | each["mandate"] | each["usage"] for each in home.rows("tickets")}
    assert sorted(listed) == [row["ticket"] for row in tickets]
    same = "phase outcome executor policy thread accepted_at pull_request pull_request_url turns tokens"
    for row in tickets:
        its = listed[row["ticket"]]
        assert [row[name] for name in same.split()] == [its[name] for name in same.split()]
        assert (row["request"], row["requester"]) == (its["trigger"], its["sender"])
    merges = sorted(home.rows("changes"), key=lambda each: each["ticket"])
    for row, its in zip(changes, merges, strict=True):
        its |= {"flagged": bool(its["flags"]), "flags": " ".join(its["flags"])}
        assert row == {name: its[name] for name in row}
    groups, counts = ("month", "place", "requester", "executor"), ("tokens", "input_tokens", "output_tokens", "cost")

    def sums(rows):
        total = Counter()
        for row in rows:
            total.update({(*map(row.get, groups), name): row[name] or 0 for name in counts})
        return total

    assert sums(used) == pytest.approx(sums(home.rows("usage", *(f"--by={name}" for name in groups))))
    return tickets, changes, used


def test_the_views_agree_with_the_commands_through_redact_rebuild_restore_and_move(tmp_path, postgres):
    home = worked(tmp_path)
    assert SECRET in str(agreed_views(home))
    home("redact", "inbox:1", "--yes")

    tickets, changes, used = before = agreed_views(home)

    assert [(row["text"], row["place"]) for row in tickets] == [(None, "inbox:web"), ("@agent 登录", "inbox")]
    assert all(row["accepted_at"] < row["first_pull_request_at"] for row in tickets)
    assert [(row["ticket"], row["flagged"]) for row in changes] == [("T-1", True)]
    assert [(row["tokens"], row["cost"]) for row in used] == [(17, pytest.approx(0.000075))] * 2
    assert SECRET not in str(before)
    assert [name for rows in before for name in rows[0] if f"`{name}`" not in MANUAL] == []
    for moved in (False, True):
        if moved:
            home("move", postgres)
            home.configure(f'database = "{postgres}"\n' + INBOX)
            assert agreed_views(home) == before
        home("rebuild")
        assert agreed_views(home) == before
    home("restore", home.one("backup")["backup"])
    assert agreed_views(home)[1:] == before[1:]


def test_an_upgrade_from_the_first_release_adds_the_views(mandated):
    for file in mandated.path.glob("mandated.db*"):
        file.unlink()
    shutil.copy(FROZEN / "0.1.db", mandated.path / "mandated.db")
    mandated("upgrade")

    assert all(agreed_views(mandated))


def test_the_manuals_pandas_and_duckdb_code_runs(tmp_path, capsys):
    home = worked(tmp_path)
    printed = []
    for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        with chdir(home.path):
            exec(code, names := {})
        names["database"].close()
        printed.append(capsys.readouterr().out)

    hours, tokens = printed
    assert re.search(r"inbox:web +0\.0", hours)
    assert re.search(r"\d{4}-\d\d\D+34\D+17\D", tokens)
