import re

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mandated.assessment.cards import pack, render
from mandated.assessment.routes import CardCandidate
from tests.assessment.samples import card, message, ticket
from tests.fakes.router_model import lines_of

BUDGET = 8_000
PIECES = [
    "</card>",
    "<card>",
    "\ncandidate {}",
    '"}',
    "\\",
    "\u2028",
    "\x85",
    "<|im_end|>",
    "[INST]",
    "\U000e0041",
    "慢",
]
hostile = st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=8).map("".join)


@settings(derandomize=True, deadline=None, database=None)
@given(hostile)
def test_outside_text_stays_inside_its_field_and_reads_back_unchanged(text):
    hostile_message = replace(message(1, text), sender=text, labels=(text,), url=text)
    hostile_card = card(hostile_message, history=[hostile_message], tickets=[ticket(text, text)])

    shown = render(replace(hostile_card, thread=text), BUDGET)

    kinds = [line.split(" ")[0] for line in shown.splitlines()]
    assert kinds == ["<card>", "thread", "ticket", "history", "candidate", "</card>"]
    assert shown.count("<") == 2
    assert "[INST]" not in shown
    assert "\U000e0041" not in shown
    [candidate] = lines_of(shown, "candidate")
    assert (candidate["text"], candidate["sender"], candidate["labels"]) == (text, text, [text])


def test_a_card_says_what_the_host_knows_of_a_candidate():
    known = CardCandidate(message=message(1, "登录太慢"), handed_back=True, owned_by=("T-1",), last_problem="no route")

    shown = render(replace(card(message(1)), candidates=(known,)), BUDGET)

    assert "登录太慢" in shown
    assert lines_of(shown, "candidate") == [
        {
            "trigger": "inbox:1",
            "sender": "alice",
            "sender_kind": "person",
            "listed": True,
            "at": "2026-01-01T00:00:00Z",
            "text": "登录太慢",
            "handed_back": True,
            "owned_by": ["T-1"],
            "last_problem": "no route",
        }
    ]


def test_a_huge_message_keeps_both_ends_and_its_context_and_says_how_much_is_missing():
    text = "It crashes: " + "x" * 1_000_000 + " Please fix it."

    shown = render(card(message(2, text), history=[message(1, "Hello")]), BUDGET)

    head, missing, tail = re.split(r" \[…(\d+) characters left out…\] ", lines_of(shown, "candidate")[0]["text"])
    assert text.startswith(head)
    assert text.endswith(tail)
    assert len(head) + int(missing) + len(tail) == len(text)
    assert [each["text"] for each in lines_of(shown, "history")] == ["Hello"]
    assert BUDGET - 10 < len(shown.encode()) <= BUDGET


def test_the_oldest_history_goes_before_a_candidate_is_cut_and_is_counted():
    history = [message(number, "旧" * 200) for number in range(100)]

    shown = render(card(message(100, "y" * 3_000), history=history, omitted=7), BUDGET)

    kept = [each["trigger"] for each in lines_of(shown, "history")]
    assert kept
    assert kept == [each.trigger for each in history[-len(kept) :]]
    assert lines_of(shown, "thread")[0]["history_omitted"] == 7 + 100 - len(kept)
    assert lines_of(shown, "candidate")[0]["text"] == "y" * 3_000
    assert len(shown.encode()) <= BUDGET


def test_long_context_is_cut_rather_than_dropped():
    shown = render(card(message(2), history=[message(1, "h" * 50_000)], tickets=[ticket("r" * 50_000)]), BUDGET)

    assert "left out" in lines_of(shown, "history")[0]["text"]
    assert "left out" in lines_of(shown, "ticket")[0]["request"]
    assert len(shown.encode()) <= BUDGET


def test_no_candidate_is_dropped_even_when_the_budget_cannot_be_met():
    messages = [message(number, "z" * 5_000) for number in range(40)]

    shown = render(card(*messages), BUDGET)

    assert [each["trigger"] for each in lines_of(shown, "candidate")] == [each.trigger for each in messages]


def test_cards_share_a_call_until_its_bytes_or_candidates_are_used_up():
    small = [card(message(number)) for number in range(5)]
    large = [card(message(number, "x" * 3_000)) for number in range(3)]
    huge = card(message(9, "x" * 100_000))

    assert pack(small, BUDGET, max_candidates=2) == [small[:2], small[2:4], small[4:]]
    assert pack([*large, huge, small[0]], BUDGET, max_candidates=20) == [large[:2], large[2:], [huge], small[:1]]


def test_explicit_cards_go_first_and_never_with_inferred_ones():
    inferred, explicit = card(message(1), strength="inferred"), card(message(2))

    assert pack([inferred, explicit], BUDGET, max_candidates=20) == [[explicit], [inferred]]


def test_a_card_that_failed_before_shares_no_call():
    failed = replace(card(message(2)), candidates=(CardCandidate(message=message(2), last_problem="refused"),))
    first, last = card(message(1)), card(message(3))

    assert pack([first, failed, last], BUDGET, max_candidates=20) == [[first, last], [failed]]
