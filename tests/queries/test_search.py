import sqlite3
from contextlib import closing

import pytest

from eventlog.database import backend, full_text
from mandated.home.folder import Home
from mandated.home.lock import locked
from mandated.queries.tickets import TICKETS, TicketFilter
from mandated.queries.triggers import TRIGGERS, TriggerFilter
from mandated.web.panel.paging import paged
from projections import search_index
from projections.queries import search
from projections.queries.lists import Window
from tests.histories.make import HERE, home_with
from tests.support.home import POLICY, eventually, message

MANY_WORDS = " ".join(f"w{number}" for number in range(9_000))
TEXTS = (
    "The LOGIN call needs a time-out",
    "Crème brûlée für die Straße in Łódź",
    "请修复login页面的数据库超时",
    "数据很多\uff0c据库存显示",
    'a "quoted" NOT thing* OR (it\'s) col:umn 100% \\ \0 nul',
    "x" * 5_000 + " e" + "\u0301" * 5_000,
    f"first {MANY_WORDS} last",
    "ログイン 로그인이 ПРИВЕТ \uff21\uff22\uff23 ship🚀",
    "Two timeouts while logging: retry the noted thing in v1.2.3 and 4.5",
)
FOUND = {
    "login": [1, 3],
    "CALL   Login": [1],
    "time-out": [1],
    "log": [9],
    "logins": [1, 3],
    "timeout retries note": [9],
    "timeout calls": [],
    "the thing": [9],
    "1.2.3": [9],
    "v1.2.3": [9],
    "V4.5": [9],
    "1.2.6": [],
    "1": [],
    "things needed": [],
    "login missing": [],
    "creme BRULEE strasse lodz": [2],
    "cre\u0300me": [2],
    "lógin": [1, 3],
    "库": [3, 4],
    "超时": [3],
    "数据库": [3],
    "修复login页面": [3],
    "库数": [],
    '"quoted': [5],
    "NOT": [5],
    "login OR creme": [],
    "-login": [1, 3],
    "logi*": [],
    "col:umn & it's | 100% \\": [5],
    "nul": [5],
    "'\"*(": [],
    "x" * 5_000: [6],
    "x" * 4_999: [],
    "last w4500 first w8999": [7],
    "first login": [],
    MANY_WORDS[:69]: [7],
    MANY_WORDS[:69] + " q": [],
    "グイ 로그인 привет abc 🚀": [8],
}


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (full_text, search):
        monkeypatch.setattr(module, "BLOCK", 16)
    monkeypatch.setattr(search, "_FIRST_PAGE", 3)
    monkeypatch.setattr(search_index, "_BATCH_ROWS", 5)


def found(mandated, noun, words, *more):
    return [row.get("id") or row["key"] for row in mandated.rows(noun, "--search", words, *more)]


def is_all_indexed(mandated):
    with closing(Home(mandated.path)) as home, home.snapshot() as state:
        (last,) = TRIGGERS.find(state, TriggerFilter(), Window(1))
        return search_index.indexed_through(state.connection) == state.triggers[last.key].position


def test_the_same_messages_are_found_with_the_index_and_without_it(each_database, small_blocks, monkeypatch):
    each_database.ingest(*(message(number, number, "dana", text) for number, text in enumerate(TEXTS, 1)))
    assert is_all_indexed(each_database)

    def answers():
        with closing(Home(each_database.path)) as home, home.snapshot() as state:
            return {
                words: [int(row.key[6:]) for row in TRIGGERS.find(state, TriggerFilter(search=words))]
                for words in FOUND
            }

    assert answers() == FOUND
    assert each_database.one("rebuild", "--check")["differences"] == []
    monkeypatch.setattr(search, "_MOST_IF_RARE", 0)
    assert answers() == FOUND
    monkeypatch.setattr(search, "indexed_through", lambda _: 0)
    assert answers() == FOUND
    assert "10,000 characters" in each_database("triggers", "--search", "x" * 10_001, status=None).err


@pytest.mark.parametrize("most_if_rare", [1_000, 2])
def test_a_search_combines_with_filters_paging_and_the_past(each_database, small_blocks, monkeypatch, most_if_rare):
    monkeypatch.setattr(search, "_MOST_IF_RARE", most_if_rare)
    monkeypatch.setattr(search, "_ROWS_SEARCHED", 4)
    mandated = each_database
    mandated.run(message(0, 0, "bob", "@agent fix the cart"))
    then = mandated.one("log", "--limit", 1)["position"]
    lines = (
        message(n, n, "carol" if n % 3 else "alice", f"@agent fix the {('cart', 'menu')[n % 2]}", place=f"web{n % 4}")
        for n in range(1, 13)
    )
    mandated.run(*lines)
    mandated.apply(POLICY.replace("carol", "bob"))
    mandated("reevaluate", "D-1")
    mandated.run(message(13, 1, "alice", "and the cart"))

    assert found(mandated, "tickets", "cart") == ["T-2", "T-4", "T-6", "T-8", "T-10", "T-12", "T-13"]
    assert found(mandated, "tickets", "cart", "--sender", "alice") == ["T-6", "T-12"]
    assert found(mandated, "tickets", "cart", "--place", "WEB0") == ["T-4", "T-8", "T-12"]
    assert found(mandated, "decisions", "cart", "--thread", "inbox:0") == ["D-1", "D-14"]
    assert found(mandated, "decisions", "cart", "--limit", 2) == ["D-13", "D-14"]
    assert found(mandated, "decisions", "cart", "--at", then) == ["D-1"]
    assert found(mandated, "triggers", "cart", "--place", "inbox:") == ["inbox:0"]
    assert (
        f"latest 2 of {8 if most_if_rare > 8 else 'at least 3'}."
        in mandated("triggers", "--search", "cart", "--limit", 2).out
    )
    with closing(Home(mandated.path)) as home, home.snapshot() as state:
        pages = [paged(state, TICKETS, TicketFilter(search="cart"), None, size=2)]
        while pages[-1].older:
            pages.append(paged(state, TICKETS, TicketFilter(search="cart"), pages[-1].older, size=2))
    assert [row.id for page in pages for row in page.rows] == ["T-13", "T-12", "T-10", "T-8", "T-6", "T-4", "T-2"]
    assert pages[0].total == ((7, True) if most_if_rare > 8 else (3, False))


def with_a_secret(mandated):
    mandated.run(*(message(n, n, "dana", f"An ordinary remark, number {n}") for n in range(1, 12)))
    mandated.run(message(12, 12, "dana", "ZQXWVUTSRP 龘靐齉"))
    assert found(mandated, "triggers", "zqxwvutsrp 靐") == ["inbox:12"]


def has_the_secret(*files):
    """The index leaves out what a word shares with the one before it, so this looks for the ends."""
    return any(part.encode() in file.read_bytes().lower() for file in files for part in ("wvutsrp", "靐", "齉"))


def test_redaction_leaves_no_word_in_the_files_and_a_restore_does_not_bring_it_back(mandated, small_blocks, tmp_path):
    with_a_secret(mandated)
    mandated("backup", tmp_path / "before.db")
    with closing(sqlite3.connect(mandated.path / "mandated.db")) as keeps_the_wal:
        blocks = keeps_the_wal.execute("SELECT block FROM search_index_data").fetchall()
        assert any(b"wvutsrp" in block for (block,) in blocks)
        mandated("redact", "inbox:12", "--yes")
        mandated("backup", tmp_path / "after.db")
        assert (mandated.path / "mandated.db-wal").exists()
        assert not has_the_secret(*mandated.path.glob("mandated.db*"), tmp_path / "after.db")

    mandated("restore", tmp_path / "before.db")
    assert not has_the_secret(*mandated.path.glob("mandated.db*"))
    assert is_all_indexed(mandated)
    assert found(mandated, "triggers", "zqxwvutsrp") == found(mandated, "triggers", "redacted") == []
    assert len(found(mandated, "triggers", "ordinary")) == 11


def test_the_index_survives_a_move_and_a_restore_and_postgresql_forgets_a_redacted_word(mandated, postgres, tmp_path):
    with_a_secret(mandated)
    mandated("move", postgres)
    mandated.configure(f'database = "{postgres}"\n[sources.inbox]\nkind = "inbox"\n')
    assert is_all_indexed(mandated)

    def files():
        with closing(Home(mandated.path)) as home, home.snapshot() as state:
            state.connection.exec_driver_sql("CHECKPOINT")
            read = "SELECT pg_read_binary_file(pg_relation_filepath(%s))"
            names = ("search_index", "search_index_by_term")
            return [mandated.write(name, state.connection.exec_driver_sql(read, (name,)).scalar()) for name in names]

    assert all(map(has_the_secret, files()))
    mandated("backup", tmp_path / "before.db")
    mandated("redact", "inbox:12", "--yes")
    assert not has_the_secret(*files())
    mandated("restore", tmp_path / "before.db")
    assert not has_the_secret(*files())
    assert is_all_indexed(mandated)
    assert found(mandated, "decisions", "number 7") == ["D-7"]


def test_an_index_that_is_missing_or_of_another_version_is_made_again(mandated):
    with_a_secret(mandated)
    for damage in ("DROP TABLE search_index", "UPDATE search_progress SET version = 'old'", "SELECT 1"):
        with closing(sqlite3.connect(mandated.path / "mandated.db")) as database, database:
            database.execute(damage)
        mandated("rebuild")
        assert is_all_indexed(mandated)
        assert found(mandated, "triggers", "龘靐齉") == ["inbox:12"]


def test_a_check_names_lost_and_added_words_and_a_rebuild_mends_them(each_database):
    each_database.ingest(message(1, 1, "dana", "one two"), message(2, 2, "dana", "three"), message(3, 3, "dana", "ok"))
    with closing(Home(each_database.path)) as home, locked(home) as connection, connection.begin():
        first, second, third = connection.exec_driver_sql("SELECT position FROM triggers ORDER BY 1").scalars().all()
        index = backend(connection).full_text
        index.clear(connection)
        index.add(connection, [(first, "one"), (second, "three four"), (third, "ok")])

    said = each_database("rebuild", "--check", status=1).out
    assert said.splitlines()[:-1] == [f"search_index: {first}", f"search_index: {second}"]
    assert "`mandated rebuild --search-index` fixes" in said
    each_database("rebuild", "--search-index")
    assert is_all_indexed(each_database)
    each_database("rebuild", "--check")
    assert found(each_database, "triggers", "two") == ["inbox:1"]


def test_a_running_service_fills_the_index_and_a_search_does_not_wait_for_that(mandated):
    with mandated.serving():
        mandated.ingest(message(0, 0, "dana", "the first"))
        assert found(mandated, "triggers", "first") == ["inbox:0"]
        mandated.ingest(*(message(n, n, "dana", f"remark {n}") for n in range(1, 1_600)))
        assert found(mandated, "triggers", "1599") == ["inbox:1599"]
        eventually(lambda: is_all_indexed(mandated))


def test_an_upgrade_indexes_what_release_0_1_stored(tmp_path):
    mandated = home_with(HERE / "0.1.db", tmp_path)
    mandated("upgrade")
    assert is_all_indexed(mandated)
    ticket = mandated.rows("tickets")[0]
    assert ticket["id"] in found(mandated, "tickets", ticket["summary"])
