"""The log says which tokens exist and what they may do. Editing their table grants nothing."""

import sqlalchemy as sa

from eventlog import events
from eventlog.database import connected
from eventlog.store import Appender
from mandated.commands import tokens
from mandated.home.folder import Home
from tests.histories.make import HERE, home_with


def create(mandated, name, role):
    return mandated("token", "create", name, "--role", role).out.strip()


def sql(mandated, statement, **values):
    with connected(Home(mandated.path).engine(writer=True)) as connection, connection.begin():
        result = connection.execute(sa.text(statement), values)
        return result.mappings().all() if result.returns_rows else None


def holder(mandated, token):
    with connected(Home(mandated.path).engine()) as connection:
        found = tokens.holder_of(connection, token)
    return found and (found.name, found.role)


def test_the_table_holds_no_role_and_a_renamed_row_grants_nothing(each_database):
    auditor = create(each_database, "ada", "auditor")
    create(each_database, "mei", "operator")
    ada, mei = sql(each_database, "SELECT * FROM tokens ORDER BY name")
    assert ("role" in ada, holder(each_database, auditor)) == (False, ("ada", "auditor"))

    sql(each_database, "DELETE FROM tokens WHERE name = 'mei'")
    sql(each_database, "UPDATE tokens SET name = 'mei', created_at = :at", at=mei["created_at"])

    assert holder(each_database, auditor) is None
    assert each_database.one("rebuild", "--check", status=1)["differences"] == [{"table": "tokens", "key": "mei"}]
    each_database("rebuild")
    each_database("rebuild", "--check")


def test_a_row_that_is_put_back_or_added_grants_nothing(each_database):
    revoked, insert = (
        create(each_database, "mei", "operator"),
        "INSERT INTO tokens VALUES (:name, :digest, :created_at)",
    )
    [row] = sql(each_database, "SELECT * FROM tokens")
    each_database("token", "revoke", "mei")
    sql(each_database, insert, **row)
    sql(each_database, insert, name="eve", digest=tokens.digest_of("made up"), created_at=row["created_at"])
    assert (holder(each_database, revoked), holder(each_database, "made up"), each_database.rows("token", "list")) == (
        None,
        None,
        [],
    )

    assert holder(each_database, create(each_database, "mei", "auditor")) == ("mei", "auditor")
    sql(each_database, "UPDATE tokens SET digest = :digest WHERE name = 'mei'", digest=row["digest"])
    assert holder(each_database, revoked) is None


def test_after_a_restore_exactly_the_same_tokens_work(each_database):
    kept, leaked = create(each_database, "ada", "auditor"), create(each_database, "mei", "operator")
    backup = each_database.one("backup")["backup"]
    each_database("token", "revoke", "mei")
    later = create(each_database, "mei", "analyst")
    for _ in range(2):
        each_database("restore", backup)
        assert [holder(each_database, each) for each in (kept, leaked, later)] == [
            ("ada", "auditor"),
            None,
            ("mei", "analyst"),
        ]
    each_database("rebuild", "--check")


def as_release_0_1(mandated, at, event, *, row=None):
    """Append what that release would have. The token is the row's name."""
    with connected(Home(mandated.path).engine(writer=True)) as connection, connection.begin():
        if event:
            appender = Appender(connection)
            appender.append(event(appender), at)
            appender.flush()
        if row:
            values = (*row, tokens.digest_of(row[0]), at)
            connection.exec_driver_sql("INSERT INTO tokens VALUES (?, ?, ?, ?)", values)


def test_the_tokens_of_release_0_1_keep_working_with_the_roles_in_its_log(tmp_path):
    mandated, by = home_with(HERE / "0.1.db", tmp_path), events.Actor(actor="root")

    def created(_):
        return events.TokenCreated(name="mei", role="auditor", by=by)

    def restored(appender):
        return events.ServicePaused(by=events.Actor(actor="root", reason=appender.keep("Restored from a backup that")))

    as_release_0_1(mandated, "2026-04-01T00:00:00.000000Z", created, row=("mei", "operator"))
    # Its restore kept the rows of tokens that were created after the backup, and not their events.
    as_release_0_1(mandated, "2026-04-02T00:00:00.000000Z", None, row=("bo", "analyst"))
    as_release_0_1(mandated, "2026-04-03T00:00:00.000000Z", restored)
    as_release_0_1(mandated, "2026-04-04T00:00:00.000000Z", None, row=("eve", "operator"))
    expected = [("mei", "auditor"), ("bo", "analyst"), None]

    backup = mandated.one("upgrade")["backup"]
    assert [holder(mandated, name) for name in ("mei", "bo", "eve")] == expected
    mandated("restore", backup)
    assert [holder(mandated, name) for name in ("mei", "bo", "eve")] == expected
    mandated("verify", "--decisions")
    mandated("rebuild", "--check")
