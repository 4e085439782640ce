"""The SQL views, and the examples in the manual."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest

from mandated.home.folder import Home
from tests.audit.traffic import CRASH, SLOW, on_day, policy
from tests.support.home import INBOX, Mandated

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = "".join((DOCS / page).read_text("utf-8") for page in ("analysing.md", "reference/analysis.md"))
COLUMNS = "decision decided_at trigger sent_at source thread url sender text rules policy label backfilled"


@pytest.fixture
def labelled(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX, policy(rules=SLOW + CRASH))
    mandated.run(on_day(0, 1, "页面 slow", url="https://example.org/1"), on_day(1, 2, "it takes ages", "carol"))
    mandated("backfill", mandated.lines(on_day(40, 3, "a slow crash")))
    for id, label in (("D-1", "right"), ("D-2", "wrong"), ("D-3", "wrong")):
        mandated("label", id, label)
    return mandated


def query(mandated, sql):
    engine = Home(mandated.path).engine()
    with engine.connect() as connection:
        rows = connection.exec_driver_sql(sql).all()
    engine.dispose()
    return rows


def test_the_view_has_a_row_for_each_decision_that_would_have_accepted(labelled):
    listed = labelled.rows("decisions", "--would-accept")

    first, second = query(labelled, "SELECT * FROM would_have_accepted ORDER BY decision")

    assert list(first._fields) == COLUMNS.split()
    assert tuple(first) == (
        *("D-1", listed[0]["at"], "inbox:1", "2026-03-01T00:00:00.000000Z", "inbox", "inbox:t1"),
        *("https://example.org/1", "bob", "页面 slow", '["slow"]', listed[0]["policy"], "right", False),
    )
    assert (second.trigger, second.rules, second.backfilled) == ("inbox~backfill:3", '["crash","slow"]', True)


def test_the_manuals_queries_run_and_its_columns_exist(labelled):
    dialect = "-- PostgreSQL" if Home(labelled.path).database_file is None else "-- SQLite"
    examples = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)

    answers = [query(labelled, sql) for sql in examples if sql.startswith(dialect) or not sql.startswith("--")]

    assert [[tuple(row) for row in rows] for rows in answers] == [
        [("2026-03", 1), ("2026-04", 1)],
        [("D-2", "carol", "it takes ages")],
        [("crash", 1, 0, 1), ("slow", 2, 1, 1)],
    ]
    columns = query(labelled, "SELECT * FROM judged_messages")[0]._fields
    assert [column for column in columns if f"`{column}`" not in MANUAL] == []


def test_a_redacted_text_leaves_the_views_and_the_row_stays(labelled):
    labelled("redact", "inbox:1", "--yes")

    assert query(labelled, "SELECT text FROM would_have_accepted WHERE decision = 'D-1'") == [(None,)]
    assert labelled.one("report")["policies"][0]["matched"] == 2


def test_the_manuals_commands_run(labelled):
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^ *mandated (.*)$", MANUAL, re.MULTILINE)]
    labelled.lines(on_day(50, 4, "slow")).rename(labelled.folder / "history.jsonl")
    labelled.write("draft.toml", policy("auto"))

    with chdir(labelled.folder):
        ran = [labelled(*words).out for words in commands if "gh" not in words]

    assert len(ran) >= 6
    assert all(ran)
    assert labelled.one("policy", "show")["mode"] == "auto"
