import shutil
from pathlib import Path

import pytest

import migrations
from eventlog.backup_file import open_backup
from eventlog.database import connected
from mandated.home.folder import Home
from tests.support.home import INBOX, POLICY, Mandated, message

NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{after}"

def upgrade():
    op.add_column("cursors", sa.Column("added", sa.Text))
    op.execute("{then}")
"""


@pytest.fixture
def old_home(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX)
    mandated.run(message(1, 1, "alice", "@agent fix it"), message(2, 2, "eve", "a NUL \0 and 中文"))
    return mandated


def install_next_release(monkeypatch, tmp_path, then="SELECT 1"):
    folder = shutil.copytree(Path(migrations.__file__).parent, tmp_path / "next")
    (folder / "versions" / "next.py").write_text(NEXT_REVISION.format(after=migrations.REVISIONS[-1], then=then))
    monkeypatch.setattr(migrations, "__file__", str(folder / "__init__.py"))
    monkeypatch.setattr(migrations, "REVISIONS", (*migrations.REVISIONS, "next"))


def sql(mandated, statement):
    with connected(Home(mandated.path).engine(writer=True)) as connection, connection.begin():
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def answers(mandated):
    return [mandated.rows(command) for command in ("log", "tickets", "decisions", "replies")]


def test_upgrade_backs_up_the_old_schema_then_migrates_and_rebuilds(old_home, monkeypatch, tmp_path):
    before, old = answers(old_home), migrations.REVISIONS[-1]
    assert old_home.one("upgrade")["backup"] is None
    sql(old_home, "UPDATE projections SET version = 0")
    install_next_release(monkeypatch, tmp_path)
    assert "mandated upgrade" in old_home("tickets", status=1).err

    result = old_home.one("upgrade")

    assert (result["from"], result["to"], result["rebuilt"]) == (old, "next", True)
    (*log, upgraded), *rest = answers(old_home)
    assert [log, *rest] == before
    assert (upgraded["type"], upgraded["data"]["to_revision"]) == ("log.upgraded", "next")
    with open_backup(Path(result["backup"])) as backup:
        assert migrations.current_revision(backup) == old
    old_home("restore", result["backup"])
    assert answers(old_home)[1:] == before[1:]
    assert sql(old_home, "SELECT added FROM cursors") == []


def test_an_upgrade_that_only_migrates_prepares_its_backup_beside_the_older_release(old_home, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        install_next_release(patch, tmp_path / "first")
        backup = old_home.one("upgrade", "--prepare")["backup"]
    old_home.run(message(3, 3, "alice", "@agent one more"))
    old_home("token", "create", "ada", "--role", "auditor")
    old_home("redact", "inbox:2", "--yes")
    before = answers(old_home)
    install_next_release(monkeypatch, tmp_path)

    result = old_home.one("upgrade")

    assert (result["prepared"], result["rebuilt"], result["backup"]) == (True, False, backup)
    assert b"a NUL" not in Path(backup).read_bytes()
    with open_backup(Path(backup)) as copy:
        assert copy.exec_driver_sql("SELECT count(*) FROM events").scalar() == len(before[0])
        assert copy.exec_driver_sql("SELECT name FROM tokens").all() == [("ada",)]


def test_an_upgrade_that_fails_leaves_the_older_release_its_database(old_home, monkeypatch, tmp_path):
    before = answers(old_home)
    install_next_release(monkeypatch, tmp_path, then="SELECT * FROM nothing_there")
    assert "nothing_there" in old_home("upgrade", status=1).err
    monkeypatch.undo()
    assert answers(old_home) == before
    sql(old_home, "ALTER TABLE cursors ADD COLUMN added TEXT")


@pytest.mark.parametrize("newer", ["alembic_version SET version_num = '9999'", "projections SET version = 9999"])
def test_a_program_older_than_its_database_refuses_to_write(old_home, newer):
    sql(old_home, f"UPDATE {newer}")
    count, lines = sql(old_home, "SELECT count(*) FROM events"), old_home.lines(message(3, 3, "alice", "@agent go"))
    for command in (["run", lines], ["pause"], ["stop", "T-1"], ["serve"], ["rebuild"], ["upgrade"]):
        assert "newer release" in old_home(*command, status=1).err
    assert "newer release" in old_home.apply('mode = "off"\n' + POLICY, status=1).err
    assert sql(old_home, "SELECT count(*) FROM events") == count


def test_the_older_release_can_go_back_to_the_backup_of_an_upgrade(tmp_path, monkeypatch):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    tickets = mandated.rows("tickets")
    install_next_release(monkeypatch, tmp_path)
    backup = mandated.one("upgrade")["backup"]
    monkeypatch.undo()
    mandated("restore", backup)
    assert mandated.rows("tickets") == tickets


def test_upgrade_restore_and_move_refuse_while_the_service_runs(old_home):
    with old_home.serving():
        backup = old_home.one("backup")["backup"]
        for command in (["upgrade"], ["restore", backup], ["move", "sqlite:///other.db"]):
            assert "already running" in old_home(*command, status=1).err
        assert not old_home.one("status")["paused"]


def test_move_takes_the_log_to_postgresql_and_back_with_the_same_answers(tmp_path, postgres):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent fix it"), message(2, 2, "eve", "a NUL \0 and 中文"))
    mandated("token", "create", "ada", "--role", "auditor")
    for url in (postgres.replace("@", ":the-password@"), "sqlite:///back.db"):
        before = answers(mandated)
        out = mandated("move", url).out
        assert "the-password" not in out
        line = next(line for line in out.splitlines() if line.startswith("database = "))
        assert "holds tables already" in mandated("move", url, status=1).err
        mandated.configure(f"{line}\n{INBOX}")
        (*log, moved), *rest = answers(mandated)
        assert ([log, *rest], moved["type"]) == (before, "log.moved")
        assert "the-password" not in str(moved)
        assert [token["name"] for token in mandated.rows("token", "list")] == ["ada"]
    assert (mandated.path / "back.db").stat().st_mode & 0o777 == 0o600
    mandated.run(message(3, 3, "alice", "@agent one more"))
    mandated("verify", "--decisions")
