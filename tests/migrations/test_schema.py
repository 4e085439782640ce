from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

import migrations
from eventlog.database import backend, connect
from eventlog.schema import events, metadata

CATALOGUE = {
    "sqlite": ["SELECT type, name, sql FROM sqlite_master WHERE tbl_name != 'alembic_version'"],
    "postgresql": [
        "SELECT table_name, column_name, ordinal_position, data_type, is_nullable, column_default"
        " FROM information_schema.columns WHERE table_schema = 'public' AND table_name != 'alembic_version'",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename != 'alembic_version'",
        "SELECT pg_get_triggerdef(oid), pg_get_functiondef(tgfoid) FROM pg_trigger WHERE NOT tgisinternal",
    ],
}
EVENT = {"position": 1, "type": "trigger.received", "version": 1, "at": "", "data": b"", "hash": "", "subject": "a:1"}


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database(request, tmp_path):
    url = f"sqlite:///{tmp_path / 'log.db'}" if request.param == "sqlite" else request.getfixturevalue("postgres")
    engine = connect(sa.make_url(url), writer=True)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def catalogue(connection):
    return {tuple(row) for query in CATALOGUE[connection.dialect.name] for row in connection.exec_driver_sql(query)}


def test_the_migrated_schema_is_the_declared_one_with_its_guards(empty_database):
    metadata.create_all(empty_database)
    for statement in backend(empty_database).append_only("events", "position"):
        empty_database.exec_driver_sql(statement)
    declared = catalogue(empty_database)
    empty_database.rollback()
    assert catalogue(empty_database) == set()

    migrations.upgrade(empty_database)
    assert catalogue(empty_database) == declared


def test_the_listed_revisions_are_alembics():
    scripts = ScriptDirectory(Path(migrations.__file__).parent).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == migrations.REVISIONS


def test_the_migrated_database_refuses_to_change_an_event_or_repeat_a_trigger(empty_database):
    migrations.upgrade(empty_database)
    empty_database.execute(events.insert().values(EVENT))
    empty_database.commit()
    bypass = "TRUNCATE events"
    if empty_database.dialect.name == "sqlite":
        bypass = "INSERT OR REPLACE INTO events VALUES (1, 'forged', 1, '', x'', '', '')"
    for statement in ("UPDATE events SET at = 'then'", "DELETE FROM events", bypass):
        with pytest.raises(sa.exc.DBAPIError, match="append-only"), empty_database.begin():
            empty_database.exec_driver_sql(statement)
    with pytest.raises(sa.exc.IntegrityError):
        empty_database.execute(events.insert().values(EVENT | {"position": 2}))
