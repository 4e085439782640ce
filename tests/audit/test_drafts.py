"""What someone is told about a draft before and after they apply it."""

from tests.audit.traffic import on_day, policy
from tests.support.home import Mandated


def test_the_flips_that_a_draft_causes_are_apart_from_those_of_earlier_changes(tmp_path):
    mandated = Mandated(tmp_path, policy=policy())
    mandated.run(on_day(0, 1, "slow"), on_day(0, 2, "slow"), on_day(0, 3, "@agent go", "zoe"))
    mandated.apply(policy("auto"))
    draft = mandated.write("next.toml", policy("auto", allow=["alice", "zoe"]))

    result = mandated.one("policy", "simulate", draft)
    assert [(row["id"], row["by_draft"]) for row in result["flips"]] == [("D-3", True), ("D-1", False), ("D-2", False)]
    assert "1 of 3 Decisions would flip" in mandated("policy", "simulate", draft).out
    back = mandated.one("policy", "simulate", mandated.write("next.toml", policy()))
    assert back["draft_flips"]["transitions"] == [{"from": "accept", "to": "would_accept", "count": 2}]


def test_a_change_names_what_it_does_to_a_long_list_and_to_bindings(tmp_path):
    others = [f"person-{number}" for number in range(41)]
    mandated = Mandated(tmp_path, policy=policy(allow=["alice", *others]))
    mandated.run(on_day(0, 1, "@agent go", "alice", sender_id="77"))

    removal = mandated.apply(policy(allow=others))
    assert '- sources.inbox.allow: "alice"' in removal.out
    assert "person-1" not in removal.out
    assert "binding to the account 77" in removal.err
    rollback = mandated.apply(policy(allow=["alice", *others], rules='[rules.typos]\ntext = "A typo."\n'), "--force")
    assert "the binding of `alice` on inbox to its account is gone" in rollback.err
    assert "the rule typos needs a model" in rollback.err
    assert mandated.ticket()["inputs"][-1]["reason"] == "restored"
