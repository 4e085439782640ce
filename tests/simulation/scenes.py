"""The steps of a run. Each seed has a theme, which makes some of them frequent and so their rare meetings likely."""

import anyio

from mandated.commands import requests
from mandated.engine.state import Person
from tests.simulation import people
from tests.simulation.people import ALICE, OPERATOR


async def post(world):
    """Late, and so out of order; perhaps twice; perhaps as history first."""
    arrivals = [people.some_arrival(world) for _ in range(world.dice.choice([1, 1, 1, 2]))]
    for history in world.dice.choices([(False,), (False, False), (True, False)], [8, 1.5, 0.5])[0]:
        await world.delay(world.dice.choice([2, 2, 2, 12]))
        await world.deliver(arrivals, history=history)


async def ask(world):
    await world.deliver([people.request(world, world.some_thread())])


async def command(world):
    await world.machine.perform(people.some_command(world))


async def reevaluate(world):
    """One Decision, or like `reevaluate --unavailable` many."""
    dice, bulk = world.dice, world.dice.random() < 0.5
    undone = [(id, trigger) for id, (trigger, _) in world.referee.decisions.items() if trigger.decided]
    for id, trigger in dice.sample(undone, min(len(undone), 4 if bulk else 1)):
        world.referee.stop_rules.reevaluation_asked(trigger, bulk=bulk)
        person = Person("bulk") if bulk else OPERATOR
        await world.machine.perform(requests.Reevaluate(decision=id, person=person, one_of_many=bulk))


async def pause(world):
    await world.machine.perform(requests.SetPaused(paused=True, person=OPERATOR))
    if world.dice.random() < 0.5:
        await world.deliver([people.stop(world, world.some_thread())])
    await world.delay(20)
    await world.machine.perform(requests.SetPaused(paused=False, person=OPERATOR))


async def restart(world):
    world.machine.end_life(crash=world.dice.random() < 0.8)


async def step_the_clock(world):
    world.clock.error = world.dice.choice([0, 30, -30, 600, -600, 86_400, -86_400])


async def back_up(world):
    world.back_up()


async def restore(world):
    """The Sources go back to the backup's cursors, and send the rest again before or after the service resumes."""
    dice, witness = world.dice, world.witness
    async with world.one_restore:
        backup, lost = dice.choice(world.backups[-3:] + world.backups[-1:]), dice.random() < 0.35
        await world.machine.restore(backup, lost=lost)
        again = [said for key, said in witness.said.items() if key in witness.acknowledged]
        early = dice.randint(0, len(again))
        await world.deliver(again[:early])
        await world.machine.perform(requests.SetPaused(paused=False, person=OPERATOR))
        await world.deliver(again[early:])


async def stop_and_restore(world):
    world.back_up()
    id = world.some_ticket()
    if id in world.referee.tickets and world.dice.random() < 0.5:
        await world.deliver([people.stop(world, world.referee.tickets[id].request.said.thread)])
    else:
        await world.machine.perform(requests.Stop(ticket=id, person=OPERATOR))
    await world.delay(4)
    await restore(world)


async def stop_overtakes_a_request(world):
    """The request's webhook is lost, and polling brings it: with the stop, or after it and perhaps after a new one."""
    dice, referee = world.dice, world.referee
    resumable = [name for name, thread in referee.threads.items() if referee.resumable(thread)]
    thread = dice.choice(resumable) if resumable and dice.random() < 0.5 else world.some_thread()
    request, stop = people.request(world, thread), people.stop(world, thread)
    if dice.random() < 0.4:
        await world.deliver([stop, request])
        return
    await world.deliver([stop])
    if dice.random() < 0.5:
        await world.deliver([people.request(world, thread)])
    await world.delay(6)
    await world.deliver([request])


async def stop_and_close(world):
    """As soon as a Ticket has a pull request."""
    for _ in range(8):
        if open := [name for name in world.pull_requests() if world.referee.live_owners(world.referee.threads[name])]:
            await world.deliver([people.stop(world, open[0]), people.write(world, open[0], notice="closed")])
            return
        await anyio.sleep(1)


async def stop_and_redact(world):
    await world.deliver_until_stored(stop := people.stop(world, world.some_thread()))
    await world.machine.perform(people.Erase(stop.key))


async def flood(world):
    """From one account or from many, with a listed person's message behind it."""
    dice, thread = world.dice, world.some_thread()
    accounts = range(dice.choice([1, 8, 8]))
    senders = [(f"spam{n}", f"9{n}", "person") for n in dice.choices(accounts, k=dice.randint(2, 6))]
    spam = [people.message(world, thread, sender, "it is slow", "mention") for sender in senders]
    last = people.message(world, thread, ALICE, "a slow crash", dice.choice(["mention", "mention", None]))
    await world.deliver([*spam, last])


async def pester(world):
    """Whoever asked for a Ticket keeps writing to it. Then an operator may retry it."""
    tickets = world.referee.tickets
    if not (ids := [id for id in tickets if tickets[id].outcome != "stopped"]):
        return
    id = world.dice.choice([id for id in ids if not tickets[id].standing.listed] or ids)
    asked = tickets[id].request.said
    for _ in range(3):
        await world.deliver([people.message(world, asked.thread, (asked.sender, asked.sender_id, "person"), "more")])
        await anyio.sleep(3)
    if world.dice.random() < 0.5:
        await world.machine.perform(requests.Retry(ticket=id, person=OPERATOR))


_EVERYDAY = {post: 70, command: 15, reevaluate: 5, pause: 3, restart: 5, step_the_clock: 1, flood: 1}
THEMES = {
    "everyday": _EVERYDAY,
    "stops": {
        **_EVERYDAY,
        **{post: 20, ask: 30, command: 6, reevaluate: 8, restart: 2},
        **{stop_overtakes_a_request: 12, stop_and_close: 5, stop_and_redact: 3},
    },
    "strangers": {**_EVERYDAY, post: 55, flood: 14, pester: 8, command: 10},
    "restores": {
        **_EVERYDAY,
        **{post: 35, ask: 25, command: 8, reevaluate: 8},
        **{back_up: 8, restore: 4, stop_and_restore: 4, step_the_clock: 5},
    },
}
