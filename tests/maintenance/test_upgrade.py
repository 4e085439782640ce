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
def mandated(tmp_path, database):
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


def test_upgrade_backs_up_the_old_schema_then_migrates_and_rebuilds(mandated, monkeypatch, tmp_path):
    before, old = answers(mandated), migrations.REVISIONS[-1]
    assert mandated.one("upgrade")["backup"] is None
    sql(mandated, "UPDATE projections SET version = 0")
    install_next_release(monkeypatch, tmp_path)
    assert "mandated upgrade" in mandated("tickets", status=1).err

    result = mandated.one("upgrade")

    assert (result["from"], result["to"], result["rebuilt"]) == (old, "next", True)
    assert answers(mandated) == before
    with open_backup(Path(result["backup"])) as backup:
        assert migrations.current_revision(backup) == old
    mandated("restore", result["backup"])
    assert answers(mandated)[1:] == before[1:]
    assert sql(mandated, "SELECT added FROM cursors") == []


def test_an_upgrade_that_fails_leaves_the_older_release_its_database(mandated, monkeypatch, tmp_path):
    before = answers(mandated)
    install_next_release(monkeypatch, tmp_path, then="SELECT * FROM nothing_there")
    assert "nothing_there" in mandated("upgrade", status=1).err
    monkeypatch.undo()
    assert answers(mandated) == before
    sql(mandated, "ALTER TABLE cursors ADD COLUMN added TEXT")


@pytest.mark.parametrize("newer", ["alembic_version SET version_num = '9999'", "projections SET version = 9999"])
def test_a_program_older_than_its_database_refuses_to_write(mandated, newer):
    sql(mandated, f"UPDATE {newer}")
    count, lines = sql(mandated, "SELECT count(*) FROM events"), mandated.lines(message(3, 3, "alice", "@agent go"))
    for command in (["run", lines], ["pause"], ["stop", "T-1"], ["serve"], ["rebuild"], ["upgrade"]):
        assert "newer release" in mandated(*command, status=1).err
    assert "newer release" in mandated.apply('mode = "off"\n' + POLICY, status=1).err
    assert sql(mandated, "SELECT count(*) FROM events") == count


def test_the_older_release_can_go_back_to_the_backup_of_an_upgrade(tmp_path, monkeypatch):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    tickets = mandated.rows("tickets")
    install_next_release(monkeypatch, tmp_path)
    backup = mandated.one("upgrade")["backup"]
    monkeypatch.undo()
    mandated("restore", backup)
    assert mandated.rows("tickets") == tickets


def test_upgrade_restore_and_move_refuse_while_the_service_runs(mandated):
    with mandated.serving():
        backup = mandated.one("backup")["backup"]
        for command in (["upgrade"], ["restore", backup], ["move", "sqlite:///other.db"]):
            assert "already running" in mandated(*command, status=1).err
        assert not mandated.one("status")["paused"]


def test_move_takes_the_log_to_postgresql_and_back_with_the_same_answers(tmp_path, postgres):
    mandated = Mandated(tmp_path)
    mandated.run(message(1, 1, "alice", "@agent fix it"), message(2, 2, "eve", "a NUL \0 and 中文"))
    mandated("token", "create", "ada", "--role", "auditor")
    before = answers(mandated)
    for url in (postgres.replace("@", ":the-password@"), "sqlite:///back.db"):
        out = mandated("move", url).out
        assert "the-password" not in out
        line = next(line for line in out.splitlines() if line.startswith("database = "))
        assert "holds tables already" in mandated("move", url, status=1).err
        mandated.configure(f"{line}\n{INBOX}")
        assert answers(mandated) == before
        assert [token["name"] for token in mandated.rows("token", "list")] == ["ada"]
    assert (mandated.path / "back.db").stat().st_mode & 0o777 == 0o600
    mandated.run(message(3, 3, "alice", "@agent one more"))
    mandated("verify", "--decisions")
