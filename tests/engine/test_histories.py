"""What holds after any history."""

from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog import events
from mandated.engine import commands
from mandated.engine.authority.gate import gate
from tests.support.home import POLICY
from tests.support.world import AUTO, OPERATOR, World, notice, said

seeded = settings(max_examples=80, derandomize=True, deadline=None, database=None)

POLICIES = st.sampled_from(
    [
        POLICY,
        AUTO,
        AUTO.replace('"auto"', '"observe"'),
        AUTO.replace('"alice", ', ""),
        AUTO.replace("bots =", 'unlisted_followup = "ignore", bots ='),
        AUTO.replace("bots =", 'admission.messages.unlisted_addressed = "explicit", bots ='),
    ]
)
SENDERS = [("alice", "person"), ("carol", "person"), ("bob", "person"), ("renovate", "bot"), ("build", "ci")]
TEXTS = ["@agent fix it", "@agent it is slow", "it is slow", "thanks"]
TICKETS = st.sampled_from(["T-1", "T-2", "T-3"])


def messages(texts):
    return st.tuples(
        st.sampled_from(SENDERS), st.sampled_from(texts), st.sampled_from("ab"), st.sampled_from([None, None, "1", "2"])
    )


def arrival(number, message):
    (sender, kind), text, thread, account = message
    return said(number, sender, text, thread, sender_kind=kind, sender_id=account)


STEPS = st.one_of(
    *[st.tuples(st.just("message"), messages([*TEXTS, "stop"]), st.booleans())] * 3,
    st.tuples(
        st.just("turn"), TICKETS, st.sampled_from(["ready", "blocked", "dropped", "progress", "handback", "crash"])
    ),
    st.tuples(st.just("policy"), POLICIES),
    st.tuples(st.just("stop"), TICKETS),
    st.tuples(st.just("move"), st.sampled_from(["ab", "ba"])),
)


def play(policy, steps):
    world, arrived = World(policy), []
    for number, (step, *details) in enumerate([("message", (SENDERS[1], TEXTS[0], "a", None), True), *steps]):
        if step == "message":
            arrived.append(arrival(number, details[0]))
            world.play(arrived[-1]) if details[1] else world.receive(arrived[-1])
        elif step == "policy":
            world.apply(*details)
        elif step == "move":
            world.receive(notice(number, "moved", details[0][0], target=f"inbox:{details[0][1]}"))
        elif (ticket := world.state.tickets.get(details[0])) and ticket.live:
            world.do(commands.stop, ticket.id, OPERATOR) if step == "stop" else take_turn(world, *details)
    world.judge()
    return world, arrived


def take_turn(world, id, what):
    world.start(id)
    if turn := world.ticket(id).turn:
        if what == "handback":
            for input in turn.inputs:
                world.call("handback", id, trigger=world.state.inputs[input].trigger or "none")
        elif what != "crash":
            world.report(what, id)
        world.end("failed" if what == "crash" else "finished", ticket=id)


@seeded
@given(POLICIES, st.lists(STEPS, min_size=8, max_size=30))
def test_after_any_history(policy, steps):
    world, arrived = play(policy, steps)
    log, accepted, stopped, in_force = world.events(), {}, set(), None

    for event in log:
        if isinstance(event, events.PolicyChanged):
            in_force = event.policy
        elif isinstance(event, events.DecisionMade) and event.outcome == "accept":
            strength = gate(event.inputs, in_force).strength
            assert strength == "explicit" or (strength == "inferred" and in_force.mode == "auto" and event.rules)
            accepted[event.tickets[0]] = event.trigger
        elif isinstance(event, events.MandateIssued):
            assert accepted[event.ticket] == event.mandate.trigger
        elif isinstance(event, events.MandateWithdrawn):
            stopped.add(event.ticket)
        elif isinstance(event, events.InputAdded | events.AssignmentMade | events.TurnStarted | events.TicketResumed):
            assert event.ticket not in stopped

    assert len(set(accepted.values())) == len(accepted) == world.state.global_state.tickets
    for trigger in (world.state.triggers[each.key] for each in arrived):
        assert not trigger.waiting
        assert trigger.decision or trigger.owners
    assert world.receive(*arrived) == []
    assert world.rebuild_differences() == []


@seeded
@given(POLICIES, st.lists(st.tuples(messages(TEXTS), st.booleans()), min_size=4, max_size=20))
def test_without_stops_batching_changes_no_outcome(policy, traffic):
    one_by_one, batched = World(policy), World(policy)
    for number, (message, ends_batch) in enumerate(traffic):
        one_by_one.play(arrival(number, message))
        (batched.play if ends_batch else batched.receive)(arrival(number, message))
    batched.judge()

    def reach(world):
        return [(world.trigger(n).owners, sorted(world.trigger(n).inputs)) for n in range(len(traffic))]

    assert batched.decisions() == one_by_one.decisions()
    assert reach(batched) == reach(one_by_one)
