"""`policy simulate`: judges the recorded Decisions again under a draft of the policy. It writes nothing."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Final, Literal

import msgspec

from eventlog.batches import batches
from eventlog.events import DecisionMade
from eventlog.policy import Policy, canonical, policy_hash
from eventlog.texts import REDACTED
from eventlog.vocabulary import PolicyReason
from mandated.audit.simulate.draft_judge import DraftJudge, Judgement, judgement_of
from mandated.engine.notices import affected_tickets
from mandated.queries.answers import view_of
from mandated.queries.long_answers import LongList, collected
from mandated.queries.progress import Progress, unseen
from projections.queries.replay import decision_pages
from projections.records import Trigger, number_of
from projections.snapshot import Snapshot

SHOWN: Final = 200
_SUMMARY_CHARACTERS: Final = 200

_Found = tuple[DecisionMade, Trigger, Judgement, Judgement | None]


class SimulatedDecision(msgspec.Struct):
    """`after` is null if the result under the draft is unknown."""

    id: str
    trigger: str
    thread: str
    sender: str | None
    sent_at: str
    url: str | None
    text: str
    backfilled: bool
    before: Judgement
    after: Judgement | None
    by_draft: bool
    """False for a flip that the policy in force already brings."""


class SimulationCounts(msgspec.Struct):
    decisions: int
    left_out: int
    unchanged: int = 0
    same_outcome: int = 0
    flips: int = 0
    needs_assessment: int = 0
    redacted: int = 0
    superseded: int = 0


class Transition(msgspec.Struct, rename={"before": "from", "after": "to"}):
    before: str
    after: str
    count: int


class AffectedTicket(msgspec.Struct):
    ticket: str
    reasons: Sequence[PolicyReason]


class DraftFlips(msgspec.Struct):
    """Where the draft and the policy in force differ. Each `before` is the result under the policy in force."""

    count: int
    transitions: list[Transition]
    decisions: Collection[SimulatedDecision]


class Simulation(msgspec.Struct):
    """Which Decisions would differ under the draft `policy`, and which live Tickets it would affect."""

    policy: str
    in_force: str | None
    ownership: Literal["as_recorded"]
    counts: SimulationCounts
    transitions: list[Transition]
    draft_flips: DraftFlips
    earlier_flips: int
    """How many of the flips the policy in force already brings."""
    flips: Collection[SimulatedDecision]
    """From the recorded result. Those that the draft causes come first."""
    needs_assessment: Collection[SimulatedDecision]
    redacted: Collection[SimulatedDecision]
    tickets: list[AffectedTicket]


def simulate(
    state: Snapshot,
    draft: Policy,
    *,
    has_model: bool,
    limit: int | None = None,
    progress: Progress = unseen,
    shown: int | None = SHOWN,
) -> Simulation:
    """`limit` replays only the latest Decisions. Each list holds the latest `shown`; `counts` are of all.

    `has_model` says whether a model would judge a message that no router has seen.
    """
    draft, total = canonical(draft), min(limit or state.global_state.decisions, state.global_state.decisions)
    first = state.global_state.decisions - total + 1
    start = state.triggers[state.decisions[first].trigger].position if first > 1 else 0
    judge = DraftJudge(state, draft, has_model=has_model, start=start)
    in_force, earlier_flips = state.global_state.policy, 0
    judge_as_today = DraftJudge(state, state.policy_in_force, has_model=has_model, start=start)
    counts: Counter[str] = Counter()
    by_draft: Counter[tuple[str, str]] = Counter()
    transitions: Counter[tuple[str, str]] = Counter()
    lists: dict[str, deque[_Found] | LongList[_Found]] = {
        name: LongList() if shown is None else deque(maxlen=shown)
        for name in ("draft", "flips", "earlier", "needs_assessment", "redacted")
    }
    for page in decision_pages(state, first):
        for position, made, trigger, body in page:
            if trigger.decision != number_of(made.decision):
                counts["superseded"] += 1
                continue
            before, after = judgement_of(made), judge(position, made, trigger, body)
            if isinstance(after, str):
                counts[after] += 1
                lists[after].append((made, trigger, before, None))
                continue
            today = before if made.policy == in_force else judge_as_today(position, made, trigger, body)
            today = before if isinstance(today, str) else today
            if caused := _outcome(today) != _outcome(after):
                by_draft[_outcome(today), _outcome(after)] += 1
                lists["draft"].append((made, trigger, today, after))
            if after == before:
                counts["unchanged"] += 1
            elif _outcome(after) == _outcome(before):
                counts["same_outcome"] += 1
            else:
                counts["flips"] += 1
                transitions[_outcome(before), _outcome(after)] += 1
                earlier_flips += not caused
                lists["flips" if caused else "earlier"].append((made, trigger, before, after))
        state.flush()
        progress(counts.total(), total)
    return Simulation(
        policy=policy_hash(draft),
        in_force=in_force,
        ownership="as_recorded",
        counts=SimulationCounts(decisions=total, left_out=first - 1, **counts),
        transitions=_transitions(transitions),
        draft_flips=DraftFlips(by_draft.total(), _transitions(by_draft), collected(_rows(state, lists["draft"]))),
        earlier_flips=earlier_flips,
        flips=collected(chain(_rows(state, lists["flips"]), _rows(state, lists["earlier"], by_draft=False))),
        needs_assessment=collected(_rows(state, lists["needs_assessment"])),
        redacted=collected(_rows(state, lists["redacted"])),
        tickets=[AffectedTicket(id, reasons) for id, reasons in affected_tickets(state, draft).items()],
    )


def _transitions(counts: Counter[tuple[str, str]]) -> list[Transition]:
    return [Transition(old, new, count) for (old, new), count in counts.most_common()]


def _outcome(judgement: Judgement) -> str:
    return "would_accept" if judgement.would_accept else judgement.outcome


def _rows(state: Snapshot, found: Iterable[_Found], *, by_draft: bool = True) -> Iterator[SimulatedDecision]:
    for some in batches(found, SHOWN):
        texts = state.log.texts(trigger.text for _, trigger, *_ in some)
        for made, trigger, before, after in some:
            yield view_of(
                trigger,
                SimulatedDecision,
                id=made.decision,
                trigger=trigger.key,
                text=texts.get(trigger.text, REDACTED)[:_SUMMARY_CHARACTERS],
                before=before,
                after=after,
                by_draft=by_draft,
            )
