"""What the docs tell people to type, typed."""

import json
import os
import re
import subprocess
from pathlib import Path

import psycopg
import pytest

from mandated.engine.authority.gate import ROW_BY_NAME
from tests.support.home import INBOX, POLICY, PROGRAM, Mandated, message

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_tutorial_goes_as_it_says(tmp_path):
    script = "".join(blocks("tutorial.md", "bash")) + "mandated tickets --json > tickets"
    env = os.environ | {"PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"}
    shown = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE).stdout

    tickets = map(json.loads, (tmp_path / "tickets").read_text().splitlines())
    summary = [(ticket["mandate"]["sender"], ticket["outcome"], ticket["assignments"]) for ticket in tickets]
    assert summary == [("alice", "completed", 2), ("bob", "completed", 1), ("alice", "merged", 1)]
    assert all(words in shown for words in (b"7 words.", b"unreviewed", b"The pack is intact"))


def test_the_analysts_role_reads_the_views_before_and_after_a_rebuild_and_nothing_secret(tmp_path, postgres):
    policy = 'rules.slow = { text = "Slow.", keywords = ["slow"] }\n' + POLICY
    mandated = Mandated(tmp_path, f'database = "{postgres}"\n' + INBOX, policy)
    mandated.run(message(1, 1, "alice", "it is slow"))
    with psycopg.connect(postgres) as owner:
        owner.execute(blocks("postgresql.md", "sql")[0])

    with psycopg.connect(postgres, user="analyst", autocommit=True) as analyst:
        for _ in range(2):
            assert analyst.execute("SELECT text FROM would_have_accepted").fetchall() == [("it is slow",)]
            mandated("rebuild")
        for statement in ("SELECT * FROM tokens", "SELECT * FROM texts", "SELECT * FROM events", "DELETE FROM tickets"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                analyst.execute(statement)


def test_the_gates_table_has_its_rows_in_order():
    table = (ROOT / "docs/reference/decisions.md").read_text().partition("| Row |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(ROW_BY_NAME)


def test_every_link_between_pages_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_no_page_holds_a_merge_conflict():
    pages = ROOT / "README.md", *ROOT.glob("docs/**/*.md")
    assert [page for page in pages if re.search(r"^[<>]{7} ", page.read_text(), re.MULTILINE)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / target for target in re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text())}
    assert listed == set(ROOT.glob("docs/**/*.md"))
