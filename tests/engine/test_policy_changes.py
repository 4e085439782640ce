import pytest

from eventlog import events
from tests.support.world import AUTO, World, kinds, said


def three_tickets():
    """Alice asked outright, Carol matched the rule, and so did the stranger Bob."""
    world = World(AUTO)
    world.play(said(1, "alice", "@agent a", "1"), said(2, "carol", "slow", "2"), said(3, "bob", "slow", "3"))
    return world


CHANGES = [
    ("Something is slow.", "Over a second.", "rule_changed", ["T-2", "T-3"], None),
    ('["slow"] }', '["slow"], enabled = false }', "rule_disabled", ["T-2", "T-3"], "rule_disabled"),
    ("rules.slow", "rules.lag", "rule_disabled", ["T-2", "T-3"], "rule_disabled"),
    ('["slow"] }', '["slow"], trial = true }', "auto_off", ["T-2", "T-3"], "auto_off"),
    ('"auto"', '"observe"', "auto_off", ["T-2", "T-3"], "auto_off"),
    ('"alice", ', "", "requester_removed", ["T-1"], "requester_removed"),
    ('unaddressed = "inferred"', 'unaddressed = "ignore"', "requester_removed", ["T-3"], "requester_removed"),
    (
        "bots =",
        'admission.messages.listed_unaddressed = "ignore", bots =',
        "requester_removed",
        ["T-2"],
        "requester_removed",
    ),
    ("sources.inbox", "sources.other", "requester_removed", ["T-1", "T-2", "T-3"], "source_gone"),
    ('"renovate"', '"dependabot"', None, [], None),
]


@pytest.mark.parametrize(("old", "new", "reason", "told", "_"), CHANGES)
def test_a_change_tells_the_tickets_that_it_affects_and_only_once(old, new, reason, told, _):
    world = three_tickets()
    changed = AUTO.replace(old, new)

    assert world.apply(changed)[1:] == [events.InputAdded(ticket=id, kind="policy", reason=reason) for id in told]
    assert world.apply(changed) == []
    assert kinds(world.apply(changed + "sources.more = {}")) == ["policy.changed"]
    assert all(world.ticket(id).live for id in told)


@pytest.mark.parametrize(("old", "new", "_", "told", "failure"), CHANGES)
def test_a_rollback_tells_the_tickets_that_it_admits_again(old, new, _, told, failure):
    world = three_tickets()
    world.apply(AUTO.replace(old, new))

    restored = [event.ticket for event in world.apply(AUTO)[1:] if event.reason == "restored"]
    assert restored == (told if failure else [])


@pytest.mark.parametrize(("old", "new", "_", "affected", "failure"), CHANGES)
def test_resuming_holds_the_mandate_against_the_policy_of_today(old, new, _, affected, failure):
    world = three_tickets()
    senders, issued_under = {"T-1": "alice", "T-2": "carol", "T-3": "bob"}, world.state.global_state.policy
    for id in senders:
        world.start(id)
        world.report("ready", id)
    assert kinds(world.apply(AUTO.replace(old, new))) == ["policy.changed"]

    for id, sender in senders.items():
        fails = failure if id in affected else None
        assert world.receive(said(f"{id}!", sender, "and now?", id[-1]))[1] == events.MandateRevalidated(
            rules_version=2,
            ticket=id,
            trigger=f"inbox:{id}!",
            issued_under=issued_under,
            checked_against=world.state.global_state.policy,
            source_listens=True,
            failure=fails,
        )
        assert world.ticket(id).live == (fails is None) != world.trigger(f"{id}!").waiting


def test_a_ticket_does_not_resume_where_its_source_no_longer_listens():
    world = three_tickets()
    world.start()
    world.report("ready")
    world.setting.listening = False

    assert world.receive(said(4, "carol", "more", "1"))[-1].failure == "source_gone"


def test_strangers_bots_and_namesakes_resume_nothing():
    world = World(AUTO)
    world.play(said(1, "bob", "slow", sender_id="5"))
    world.start()
    world.report("dropped")
    others = [
        said(2, "eve", "go on"),
        said(3, "renovate", "@agent go", sender_kind="bot"),
        said(4, "bob", "go", sender_id="6"),
    ]

    assert "mandate.revalidated" not in kinds(world.receive(*others))
    assert "ticket.resumed" in kinds(world.receive(said(5, "robert", "go on", sender_id="5")))
