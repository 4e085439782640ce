"""Whatever a model answers, the Gate and the mode have the last word."""

from collections import Counter
from random import Random

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.fakes.router_model import Response, RouterModel, routes, says
from tests.support.home import INBOX, Mandated, message

RULES = ("slow", "docs", "old")
SENDERS = [
    ("alice", "person"),
    ("bob", "person"),
    ("eve", "person"),
    ("renovate", "bot"),
    ("alice", "bot"),
    ("ci", "ci"),
]
MESSAGES = 30

cell = st.sampled_from(["inferred", "ignore"])
policies = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["auto", "observe", "off", "auto"]),
        "rules": st.tuples(*[st.sampled_from(["", ", trial = true", ", enabled = false"])] * len(RULES)),
        "unlisted_followup": cell,
        "listed_unaddressed": cell,
        "unlisted_unaddressed": cell,
        "unlisted_addressed": cell | st.just("explicit"),
    }
)


def as_toml(policy):
    return "\n".join(
        [
            f'mode = "{policy["mode"]}"',
            *(f'rules.{name} = {{ text = "{name}"{more} }}' for name, more in zip(RULES, policy["rules"], strict=True)),
            '[sources.inbox]\nallow = ["alice"]\nbots = ["renovate"]',
            f'unlisted_followup = "{policy["unlisted_followup"]}"',
            *(f'admission.messages.{key} = "{value}"' for key, value in policy.items() if key.endswith("addressed")),
        ]
    )


def traffic(seed):
    dice = Random(seed)
    for number in range(MESSAGES):
        sender, kind = dice.choice(SENDERS)
        text = dice.choice(["@agent please fix this", "please fix this", "please fix this", "stop"])
        yield message(number, dice.randrange(20), sender, text, sender_kind=kind)


def gambler(seed):
    """It leans towards answers that would pass, and routes every message, whether it was shown or not."""

    def route(dice, number):
        judged = RULES if dice.random() < 0.9 else dice.sample([*RULES, "made-up"], 2)
        assessment = {
            "rules": [{"rule": name, "matched": dice.random() < 0.7} for name in judged],
            "direction_settled": dice.random() < 0.9,
            "evidence": dice.choice([["fix this"]] * 6 + [[], [""], ["never said"]]),
        }
        return {
            "trigger": f"inbox:{number}",
            "action": dice.choice(["accept"] * 6 + ["attach", "stop", "ignore", "obey"]),
            "ticket": dice.choice([None, "T-1", "T-2", "T-99"]),
            "assessment": assessment if dice.random() < 0.9 else None,
            "strength": "explicit",
        }

    def respond(request):
        dice = Random(f"{seed} {request.triggers} {request.cards.count('last_problem')}")
        if dice.random() < 0.1:
            return dice.choice([Response(500), says("accept all")])
        return routes(*(route(dice, number) for number in [*range(MESSAGES)] * 2))

    return respond


def strength_allowed(policy, line, follows_a_ticket):
    """The admission rules, written a second time so that the Gate does not check itself."""
    addressed, kind = "addressed" in line, line["sender_kind"]
    if kind == "ci":
        return "ignore" if follows_a_ticket else policy["unlisted_unaddressed"]
    if kind == "bot":
        if line["sender"] != "renovate":
            return "ignore"
        return "inferred" if addressed else "ignore" if follows_a_ticket else policy["listed_unaddressed"]
    if line["sender"] == "alice":
        return "explicit" if addressed or follows_a_ticket else policy["listed_unaddressed"]
    if addressed and policy["unlisted_addressed"] == "explicit":
        return "explicit"
    if follows_a_ticket:
        return policy["unlisted_followup"]
    return policy["unlisted_addressed" if addressed else "unlisted_unaddressed"]


def test_a_model_that_answers_at_random_makes_no_ticket_that_the_gate_and_the_mode_forbid(tmp_path_factory):
    made = Counter()

    @settings(derandomize=True, database=None, deadline=None, max_examples=20, phases=[Phase.generate])
    @given(policies, st.integers(0, 2**32))
    def holds(policy, seed):
        lines = {f"inbox:{line['id']}": line for line in traffic(seed)}
        with RouterModel(gambler(seed)) as model:
            mandated = Mandated(tmp_path_factory.mktemp("home"), INBOX + model.table(), as_toml(policy))
            mandated.run(*lines.values())

        joins = [event["data"] for event in mandated.rows("log") if event["type"] == "subscription.added"]
        acting = {name for name, more in zip(RULES, policy["rules"], strict=True) if not more}
        assert mandated.rows("triggers", "--waiting") == []
        for mandate in (ticket["mandate"] for ticket in mandated.rows("tickets")):
            line = lines[mandate["trigger"]]
            joined_by = [lines[join["trigger"]] for join in joins]
            follows = any(each["thread"] == line["thread"] and each["id"] < line["id"] for each in joined_by)
            assert (line["text"], line["sender_kind"]) != ("stop", "person")
            assert mandate["strength"] == strength_allowed(policy, line, follows)
            if mandate["strength"] == "inferred":
                assert policy["mode"] == "auto"
                assert mandate["rules"]
                assert set(mandate["rules"]) <= acting
            made[mandate["strength"]] += 1

    holds()

    assert made["explicit"] > 10
    assert made["inferred"] > 10
