"""Acts on a stop even while the log cannot be written, and tells the person exactly how far it got."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
from msgspec.structs import replace

from eventlog.arrivals import Arrival
from mandated.engine.authority.places import names_another_place
from mandated.engine.authority.senders import strength_at_gate
from mandated.engine.intake.receiving import receive, stop_in
from mandated.engine.intake.renames import on_known_thread
from mandated.engine.intake.stops import decide_stops
from mandated.engine.state import Configuration, Person, Refused, current_policy
from mandated.engine.work.visibility import trigger_after
from mandated.home.failures import log_failure, logger
from mandated.home.folder import NotReady
from mandated.queries.answers import Json
from mandated.service.pending_stops import PendingStop, ticket_id
from mandated.service.saved_stops import save
from mandated.service.transaction import Transaction
from mandated.service.writer import Writer
from projections.snapshot import Snapshot


class NotRecorded(NotReady):
    """A stop that the log does not have yet."""


async def stop_ticket(writer: Writer, given: str, person: Person) -> Json:
    stop = PendingStop(ticket := ticket_id(given), person)
    ended = writer.stops.add(stop)
    cause = await writer.try_submit(lambda state: None)
    if stop not in writer.stops.waiting:
        if isinstance(stop.outcome, Refused):
            raise stop.outcome
        assert stop.outcome
        return stop.outcome
    kept = await anyio.to_thread.run_sync(save, writer.home.path, ticket, person)
    done = f"{ticket}'s work has been ended" if ended else f"no agent is running for {ticket}"
    if ticket in writer.stops.publishing:
        done += " (a push or pull request was already on its way)"
    raise NotRecorded(f"{done}, but the stop is not recorded yet: {cause}. {_what_happens_next(kept, ticket)}")


def stop_later(home: Path, given: str, person: Person, cause: str) -> NotRecorded:
    """For a stop that reached neither the log nor an active service. Returns what to tell the person."""
    if not save(home, ticket := ticket_id(given), person):
        return NotRecorded(f"{ticket} is not stopped: {cause}")
    return NotRecorded(
        f"the stop of {ticket} is not recorded yet: {cause}. It is saved in {home}, and a service or command there "
        "records it before anything else. A service in another home does not see it, so give it there too"
    )


def _what_happens_next(kept: bool, ticket: str) -> str:
    if kept:
        return f"It is saved, and will be recorded as soon as writing works. Until then nothing of {ticket} starts"
    return f"It could not be saved either. A running service holds {ticket} back; after a restart, stop it again"


async def act_on_stop_messages(writer: Writer, arrivals: Sequence[Arrival], by: Person | None) -> None:
    """For messages that are not stored yet. The Gate judges them by what the log already holds."""
    try:
        found = await writer.read(partial(_stops_among, arrivals, writer.installation))
    except Exception as error:
        log_failure("looking for stop messages", error)
        return
    for arrival, tickets in found:
        sender = f"{arrival.key.partition(':')[0]}:{arrival.sender}"
        person = Person(sender, f"the stop message {arrival.key}", kind="sender")
        if any(stop.person == person for stop in writer.stops.waiting):
            continue
        writer.stops.add(PendingStop(None, person, partial(_store_and_decide, arrival, by)))
        for ticket in tickets:
            writer.stops.add(PendingStop(ticket, person, partial(_store_and_decide, arrival, by)))
        for ticket in tickets:
            logger.warning("%s stops %s, and is not recorded yet", arrival.key, ticket)
            await anyio.to_thread.run_sync(save, writer.home.path, ticket, person)


def _store_and_decide(arrival: Arrival, by: Person | None, state: Transaction) -> None:
    state.run(receive(state, [arrival], by))
    state.run(decide_stops(state))


def _stops_among(
    arrivals: Sequence[Arrival], installation: Configuration, state: Snapshot
) -> list[tuple[Arrival, list[str]]]:
    """The new stop messages that the Gate rates `explicit`, each with the Tickets that it would end."""
    found, policy, head = [], current_policy(state), state.log.head().position
    for arrival in arrivals:
        if (stop := stop_in(arrival)) is None or state.triggers.get(arrival.key):
            continue
        keyed = on_known_thread(state, arrival)
        trigger = replace(trigger_after(head, "", keyed, installation), stop=True)
        thread = state.thread(keyed.thread)
        if strength_at_gate(state, policy, trigger) == "explicit" and not names_another_place(thread, arrival):
            here = [id for id in thread.subscribers if state.tickets[id].owns_thread(thread.key)]
            found.append((arrival, [id for id in here if not stop.tickets or id in stop.tickets]))
    return found
