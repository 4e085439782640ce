"""`upgrade --prepare`, beside a real installation of release 0.1."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import sqlalchemy as sa

from eventlog.backup_file import open_backup
from eventlog.database import backend, connected
from eventlog.store import PAGE
from mandated.home.folder import Home
from projections.tables import LIVE
from tests.benchmarks.workloads import EVENTS_PER_TRIGGER, line
from tests.histories.make import HERE, home_with
from tests.maintenance.test_upgrade import sql
from tests.support import old_release
from tests.support.forking import run_forked
from tests.support.home import INBOX, Mandated, eventually, message
from tests.support.old_release import Forge, OldRelease

# On a busy machine, the longest test takes several minutes.
pytestmark = pytest.mark.timeout(600)

# A function, and after which of its calls the process dies. Each run goes on from what the one before it left.
STAGES_OF_PREPARE = {
    "writing the backup": "migrations.whole_log insert_rows 2",
    "before the backup is recorded": "mandated.maintenance.backups require_intact 1",
    "creating the tables": "projections.prepared:PreparedRebuild _create_tables 1",
    "in the second page": "projections.prepared:PreparedRebuild write 2",
    "in the last page": "projections.prepared:PreparedRebuild fold 1",
    "extending the backup": "mandated.maintenance.backups copy_changes 2",
}
STAGES_OF_UPGRADE = {
    "extending the backup": "mandated.maintenance.backups verify_log 1",
    "catching up": "projections.prepared:PreparedRebuild fold 1",
    "migrating": "migrations upgrade 1",
    "with the tables swapped": "projections.views create 1",
    "just before the commit": "mandated.maintenance.upgrade _switch 1",
}
AFTER_THE_COMMIT = "mandated.maintenance.upgrade _holds_much 1"
SECRET = "quixotic"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if not old_release.is_in_history():
        pytest.skip(old_release.NOT_IN_HISTORY)
    return old_release.install(tmp_path_factory.mktemp("release"))


@pytest.fixture
def prepared(tmp_path):
    """A frozen log of release 0.1, for the tests that need no program of it."""
    home = home_with(HERE / "0.1.db", tmp_path)
    home.backup = Path(home.one("upgrade", "--prepare")["backup"])
    return home


def stages(named, database):
    """A backup is the same kind of file for each database, so its stages are tried on the default one."""
    return [stage for name, stage in named.items() if not (database and "backup" in name)]


def killed(home, stage, *command):
    patches = {"mandated.maintenance.rebuilding _WORTH_A_PROCESS": PAGE}
    status, _, errors = run_forked(["--home", home.path, *command], home.env, patches=patches, dies_after=stage)
    assert status == -signal.SIGKILL, (stage, errors)


def tables(home):
    with connected(Home(home.path).engine()) as connection:
        return set(sa.inspect(connection).get_table_names())


def extra_tables(home):
    return {name for name in tables(home) if name.startswith(("mandated_", "shadow_"))}


def log_tables(connection):
    names = ("events", "texts", "attempts", "cursors", "tokens", "alembic_version")
    return {name: connection.exec_driver_sql(f"SELECT * FROM {name} ORDER BY 1").all() for name in names}


def live_log(home):
    with connected(Home(home.path).engine()) as connection:
        return log_tables(connection)


def log_in(backup):
    with open_backup(Path(backup)) as connection:
        return log_tables(connection)


def assert_sound(home):
    home("verify")
    assert home.one("rebuild", "--check")["differences"] == []


def test_killed_at_each_stage_it_loses_no_webhook_and_leaves_0_1_working(site, tmp_path, database):
    old = OldRelease(site, tmp_path, database)
    new = old.new
    # A little over two pages of events.
    old.run(*map(line, range(1, int(2.02 * PAGE / EVENTS_PER_TRIGGER))), source="inbox")
    with Forge(old.port, pause=0.25) as forge:
        with old.serving():
            forge.wait_for_more()
            failures = forge.failures
            for stage in stages(STAGES_OF_PREPARE, database):
                killed(new, stage, "upgrade", "--prepare")
                forge.wait_for_more()
            backup = new.one("upgrade", "--prepare")["backup"]
            assert "already running" in new("upgrade", status=1).err
            forge.wait_for_more()
            assert forge.failures == failures
        before = live_log(new)
        for stage in stages(STAGES_OF_UPGRADE, database):
            killed(new, stage, "upgrade")
            assert live_log(new) == before
        with old.serving():
            forge.wait_for_more()
        assert_sound(old)
        before = live_log(new)
        killed(new, AFTER_THE_COMMIT, "upgrade")
        assert log_in(backup) == before
        assert new.one("upgrade")["backup"] is None
        assert bool(extra_tables(new)) == (not database)
        with new.serving():
            forge.wait_for_more()
            eventually(lambda: not extra_tables(new))
            sent = len(forge.acknowledged)
    stored = {row["thread"] for row in new.rows("triggers", "--source", "gh")}
    assert stored >= {f"gh:acme/shop#{number}" for number in range(1, sent + 1)}
    assert not list(new.path.glob("backups/.*"))
    assert_sound(new)


def test_0_1_can_rebuild_redact_and_back_up_in_between_and_go_back_afterwards(site, tmp_path):
    old = OldRelease(site, tmp_path)
    new = old.new
    old.run(message(1, 1, "alice", f"@agent the password is {SECRET}"), message(2, 2, "eve", "hello"), source="inbox")
    backup = new.one("upgrade", "--prepare")["backup"]
    old.run(message(3, 3, "alice", "@agent a later one"), source="inbox")
    old("rebuild")
    assert {"kind": "backup", "where": backup} in old.one("redact", "inbox:1", "--yes")["cannot_clean"]
    assert [str(file) for file in old.path.rglob("*.db*") if SECRET.encode() in file.read_bytes()] == [backup]
    assert log_in(old.one("backup")["backup"]) == (before := live_log(new))

    result = new.one("upgrade")

    assert (result["prepared"], result["backup"], log_in(backup)) == (True, backup, before)
    assert not [file for file in old.path.rglob("*.db*") if SECRET.encode() in file.read_bytes()]
    assert [row["key"] for row in new.rows("triggers", "--search", "later")] == ["inbox:3"]
    assert_sound(new)
    old("restore", backup)
    assert [ticket["id"] for ticket in old.rows("tickets")] == ["T-1", "T-2"]


def test_what_was_prepared_for_a_log_that_0_1_has_replaced_is_not_used(site, tmp_path, postgres):
    """On SQLite a restore replaces the whole file. On PostgreSQL the prepared tables outlive it."""
    old = OldRelease(site, tmp_path, f'database = "{postgres}"\n')
    earlier = old.one("backup")["backup"]
    old.run(message(1, 1, "alice", "@agent fix it"), source="inbox")
    outdated = old.new.one("upgrade", "--prepare")["backup"]
    old("restore", earlier)
    old.run(*(message(n, n, "eve", "hm") for n in range(10, 30)), source="inbox")
    before = live_log(old)

    upgrade = old.new("upgrade", "--json")

    result = json.loads(upgrade.out)
    assert upgrade.err.count("the log has been replaced") == 2
    assert (result["prepared"], log_in(result["backup"]), Path(outdated).exists()) == (False, before, True)
    assert (old.new.rows("tickets"), extra_tables(old)) == ([], set())
    assert_sound(old.new)


def test_a_prepared_upgrade_ends_with_the_tables_and_indexes_of_a_plain_one(prepared, tmp_path):
    plain, query = home_with(HERE / "0.1.db", tmp_path / "plain"), "SELECT type, tbl_name FROM sqlite_master"
    sql(prepared, "CREATE VIEW mine AS SELECT count(*) FROM tickets, judged_messages")

    assert (prepared.one("upgrade")["prepared"], plain.one("upgrade")["prepared"]) == (True, False)

    assert sql(prepared, "SELECT * FROM mine")
    assert sorted(sql(prepared, query)) == sorted([*sql(plain, query), ("view", "mine")])
    assert "up to date" in prepared("upgrade", "--prepare").out
    assert (list(prepared.path.glob("backups/*")), extra_tables(prepared)) == ([prepared.backup], set())
    # The next release finds the names of these indexes taken.
    sql(prepared, "UPDATE projections SET version = 0")
    prepared("upgrade", "--prepare")
    assert prepared.one("upgrade")["prepared"]
    assert_sound(prepared)


@pytest.mark.parametrize("command", ["rebuild", "upgrade"])
def test_the_tables_can_be_replaced_again_before_the_old_ones_are_dropped(prepared, monkeypatch, command):
    monkeypatch.setattr("mandated.maintenance.upgrade._FEW_EVENTS", 0)
    prepared("upgrade")
    assert extra_tables(prepared)
    if command == "upgrade":
        sql(prepared, "UPDATE projections SET version = 0")

    prepared(command)

    assert not extra_tables(prepared)
    assert_sound(prepared)


def test_a_killed_plain_upgrade_leaves_no_tables_and_no_second_backup_to_a_prepared_one(tmp_path):
    home = home_with(HERE / "0.1.db", tmp_path)
    killed(home, "projections.rebuild:Rebuild fold 1", "upgrade")
    assert "shadow_triggers" in tables(home)

    home("upgrade", "--prepare")
    backup = Path(home.one("upgrade")["backup"])

    assert (extra_tables(home), list(home.path.glob("backups/*"))) == (set(), [backup])


def test_on_postgresql_a_users_view_is_not_left_on_an_old_table(tmp_path, postgres):
    home = Mandated(tmp_path, f'database = "{postgres}"\n{INBOX}')
    with connected(Home(home.path).engine(writer=True)) as connection, connection.begin():
        connection.exec_driver_sql("CREATE VIEW mine AS SELECT count(*) FROM tickets")
        connection.exec_driver_sql("UPDATE projections SET version = 0")
    home("upgrade", "--prepare")

    assert "other objects depend on it" in home("upgrade", status=1).err

    assert not [name for name in tables(home) if name.startswith("mandated_old_")]


@pytest.mark.parametrize("again", [False, True])
def test_another_releases_tables_are_built_again_and_its_backup_is_kept(prepared, monkeypatch, again):
    sql(prepared, "CREATE TABLE mandated_next_unknown (id INTEGER)")
    sql(prepared, f"DELETE FROM mandated_next_{LIVE.tickets.name}")
    monkeypatch.setattr("mandated.maintenance.preparation.release", lambda: "9.9")
    said = prepared("upgrade", "--prepare").err if again else ""

    upgrade = prepared("upgrade", "--json")

    assert (said + upgrade.err).count("another release") == 1
    assert [json.loads(upgrade.out)[key] for key in ("prepared", "backup")] == [again, str(prepared.backup)]
    assert not extra_tables(prepared)
    assert_sound(prepared)


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: os.truncate(path, 10_000), lambda path: path.write_text("")]
)
def test_a_prepared_backup_that_is_gone_or_broken_is_replaced(prepared, harm):
    before = live_log(prepared)
    harm(prepared.backup)

    upgrade = prepared("upgrade", "--json")

    assert "A new one is written" in upgrade.err
    assert log_in(json.loads(upgrade.out)["backup"]) == before


def test_damage_after_the_preparation_stops_the_upgrade(prepared):
    copied = "position + 1, type, version, at, data, hash, 'other'"
    sql(prepared, f"INSERT INTO events SELECT {copied} FROM events ORDER BY position DESC LIMIT 1")
    before, kept = live_log(prepared), prepared.backup.read_bytes()

    for command in (["upgrade"], ["upgrade", "--prepare"], ["upgrade"]):
        assert f"damaged at position {len(before['events'])}" in prepared(*command, status=1).err

    assert (live_log(prepared), prepared.backup.read_bytes()) == (before, kept)


def test_discarding_leaves_the_log_and_the_tables_as_they_were(prepared, tmp_path):
    untouched = home_with(HERE / "0.1.db", tmp_path / "untouched")

    assert prepared.one("upgrade", "--discard") == {"discarded": True, "removed": str(prepared.backup)}

    assert (tables(prepared), live_log(prepared)) == (tables(untouched), live_log(untouched))
    assert not list(prepared.path.glob("backups/*"))
    assert "No upgrade is prepared" in prepared("upgrade", "--discard").out
    prepared("upgrade", "--discard", "--prepare", status=2)


def test_only_one_upgrade_works_on_a_log_at_a_time(each_database):
    with connected(Home(each_database.path).engine(writer=True)) as connection:
        assert backend(connection).try_lock(connection, "upgrade")
        for options in ([], ["--prepare"], ["--discard"]):
            assert "another `mandated upgrade`" in each_database("upgrade", *options, status=1).err
        each_database("pause")


def test_it_stops_before_it_takes_the_disk_space_that_the_service_needs(tmp_path, monkeypatch):
    home, usage = home_with(HERE / "0.1.db", tmp_path), shutil.disk_usage

    def full_once_the_backup_has_begun(path):
        return usage(path)._replace(free=0) if any(home.path.glob("backups/.*")) else usage(path)

    monkeypatch.setattr(shutil, "disk_usage", full_once_the_backup_has_begun)

    assert "less than 200 MB free" in home("upgrade", "--prepare", status=1).err
    assert (list(home.path.glob("backups/*")), extra_tables(home)) == ([], set())


def test_the_service_stores_large_transcripts_of_0_1_without_what_was_redacted_meanwhile(prepared):
    file = prepared.path / "transcripts/T-1/0001.log"
    file.parent.mkdir(parents=True)
    with open_backup(prepared.backup) as backup:
        quoted = backup.exec_driver_sql("SELECT body FROM texts ORDER BY id").scalars().all()
    file.write_bytes((b"working" + b"." * 1_000 + b"\n") * 1_100 + b"\n".join(filter(None, quoted)) + b"\nthe end\n")

    result = prepared.one("upgrade")

    assert (result["transcripts"], result["transcripts_waiting"]) == (0, True)
    assert "has yet to store" in prepared("transcript", "T-1", "--turn", 1).out
    pack = prepared.path / "pack.zip"
    assert ("transcripts-0.1/T-1/0001.log" in prepared("evidence", pack, status=1).err, pack.exists()) == (True, False)
    story = prepared.one("why", "T-1")["trigger"]
    prepared("redact", story["key"], "--yes")
    with prepared.serving():
        eventually(lambda: not (prepared.path / "transcripts-0.1").exists())
    text = prepared.one("transcript", "T-1", "--turn", 1)["text"]
    assert (text.count("working."), text.endswith("the end\n"), story["text"] in text) == (1_100, True, False)
    assert len(list(prepared.path.glob("backups/transcripts-*/T-1/0001.log"))) == 1
    prepared("evidence", pack)
    assert_sound(prepared)


def test_transcripts_behind_a_link_are_stored_at_once_and_the_link_stays(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr("mandated.maintenance.upgrade._FEW_FILES", 0)
    (tmp_path / "elsewhere/T-1").mkdir(parents=True)
    (tmp_path / "elsewhere/T-1/0001.log").write_text("working\n")
    (prepared.path / "transcripts").symlink_to(tmp_path / "elsewhere")

    result = prepared.one("upgrade")

    assert (result["transcripts"], result["transcripts_waiting"]) == (1, False)
    assert (prepared.path / "transcripts").is_symlink()
