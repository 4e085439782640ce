"""The shortcuts for long lists give the same rows as reading everything."""

from mandated.cli import reading
from mandated.queries import decisions
from projections.queries import lists
from tests.support.home import message


def ids(mandated, *arguments):
    return [row["id"] for row in mandated.rows(*arguments)]


def test_a_short_and_a_long_thread_have_all_their_decisions(each_database, monkeypatch):
    monkeypatch.setattr(lists, "_LONG_THREAD", 3)
    each_database.run(*(message(n, thread, "bob", "@agent hello") for n, thread in enumerate("ababb")))
    each_database("reevaluate", "D-1")
    each_database.run()
    every = each_database.rows("decisions")

    for thread in ("inbox:a", "inbox:b"):
        expected = [row["id"] for row in every if row["thread"] == thread]
        assert len(expected) == 3
        assert ids(each_database, "decisions", "--thread", thread) == expected
        assert "the latest 2 of 3." in each_database("decisions", "--thread", thread, "--limit", 2).out


def test_replies_are_found_from_the_very_time_at_which_they_were_queued(mandated):
    for number in range(3):
        mandated.run(message(number, number, "alice", "@agent go"))
    first, second, third = mandated.rows("replies")

    assert mandated.rows("replies", "--since", second["at"]) == [second, third]
    assert mandated.rows("replies", "--until", second["at"]) == [first]
    assert mandated.rows("replies", "--since", third["at"], "--until", first["at"]) == []


def test_a_sample_and_a_table_that_are_made_in_parts_lose_no_row(mandated, monkeypatch):
    mandated.run(*(message(n, n, "bob", "hello") for n in range(12)))
    sample = ids(mandated, "decisions", "--sample", 7)
    monkeypatch.setattr(decisions, "_DRAWN_AT_ONCE", 2)
    monkeypatch.setattr(reading, "_MOST_IN_A_TABLE", 5)

    assert ids(mandated, "decisions", "--sample", 7) == sample
    assert ids(mandated, "decisions", "--sample", 7, "--limit", 2) == ["D-11", "D-12"]
    words = [line.split()[0] for line in mandated("decisions", "--all").out.splitlines()]
    assert [word for word in words if word != "Decision"] == [*(f"D-{n}" for n in range(1, 13)), "12"]
