"""Work that cannot be published goes back to the agent, or waits for a person who is told why."""

from mandated.engine.work import publishing
from tests.support.world import kinds, notice, said, working

PULL_REQUEST = {"title": "Add a timeout"}


def refuse(world, needs_person=False):
    world.report("ready", pull_request=PULL_REQUEST)
    world.end()
    return world.do(publishing.record_refusal, "T-1", world.ticket().publishing, "It is not signed.", needs_person)


def test_what_the_agent_cannot_fix_holds_the_ticket_at_once():
    world = working()

    *_, reply = refuse(world, needs_person=True)

    assert (reply.purpose, reply.thread, reply.parts[-1]) == ("attention", "inbox:12", "It is not signed.")
    assert world.ticket().phase == "blocked"
    world.play(said(2, "alice", "try again"))
    assert len(world.start()[-1].inputs) == 2


def test_the_third_refusal_in_a_row_holds_the_ticket_until_a_person_replies():
    world, phases = working(), []

    for number in range(6):
        refuse(world)
        phases.append(world.ticket().phase)
        if world.ticket().held:
            world.play(said(f"again-{number}", "alice", "try again"))
        world.start()

    assert phases == ["queued", "queued", "blocked"] * 2
    assert not world.rebuild_differences()


def test_the_requester_hears_of_work_that_missed_the_merge():
    world = working()
    world.report("ready", pull_request=PULL_REQUEST)
    world.end()
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:pr", None)
    world.play(said(2, "alice", "one more thing"))
    world.start()
    world.report("ready")
    world.end()

    events = world.receive(notice(3, "merged", "pr"))

    assert "was merged before its latest work" in events[kinds(events).index("reply.queued")].parts[0]
