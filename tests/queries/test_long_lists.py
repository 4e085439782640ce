"""The shortcuts for long lists give the same rows as reading everything."""

from mandated.cli import table
from mandated.queries import decisions, filters, long_answers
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
    monkeypatch.setattr(decisions, "_READ_AT_ONCE", 2)
    monkeypatch.setattr(table, "_MOST_ROWS", 5)

    assert ids(mandated, "decisions", "--sample", 7) == sample
    assert ids(mandated, "decisions", "--sample", 7, "--limit", 2) == ["D-11", "D-12"]
    words = [line.split()[0] for line in mandated("decisions", "--all").out.splitlines()]
    assert [word for word in words if word != "Decision"] == [*(f"D-{n}" for n in range(1, 13)), "12"]


def test_a_sample_is_full_even_if_most_candidates_turn_out_not_to_match(each_database, monkeypatch):
    each_database.run(*(message(n, n, "jürg" if n % 10 else "jörg", "hello") for n in range(40)))
    monkeypatch.setattr(decisions, "_READ_AT_ONCE", 1)

    samples = [ids(each_database, "decisions", "--sender", "jörg", "--sample", size) for size in (1, 3, 5)]

    assert list(map(len, samples)) == [1, 3, 4]
    assert set(samples[0]) < set(samples[1]) < set(samples[2]) == {"D-1", "D-11", "D-21", "D-31"}


def test_the_latest_rows_are_the_same_if_they_do_not_fit_into_memory(mandated, monkeypatch):
    mandated.run(*(message(n, n, "alice", "@agent go") for n in range(8)))
    monkeypatch.setattr(filters, "_ROWS_IN_MEMORY", 3)

    for command in (["tickets"], ["triggers"], ["replies"], ["decisions"], ["decisions", "--search", "go"]):
        every = mandated.rows(*command)
        assert len(every) == 8
        for limit in (3, 6, 7, 20):
            assert mandated.rows(*command, "--limit", limit) == every[-limit:]


def test_answers_that_wait_in_a_file_are_the_same(mandated, monkeypatch):
    mandated.run(*(message(n, n, "bob", "@agent go \u202e") for n in range(7)))
    draft = mandated.write("draft.toml", 'sources.inbox.allow = ["bob"]')
    commands = [("policy", "simulate", draft, "--all"), ("reevaluate", "--outcome", "ignore", "--dry-run")]
    commands += [(*command, "--json") for command in commands]
    in_memory = [mandated(*command).out for command in commands]
    monkeypatch.setattr(long_answers, "_BATCH", 3)

    assert [mandated(*command).out for command in commands] == in_memory
    assert all(f"D-{number}" in output for output in in_memory for number in range(1, 8))
    assert "\u202e" not in "".join(in_memory)
    assert len(mandated.one("policy", "simulate", draft)["draft_flips"]["decisions"]) == 7
    assert len(mandated.rows("reevaluate", "--outcome", "ignore")) == 7
