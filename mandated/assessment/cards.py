"""Writing cards for a model: marked as data, shortened to fit, and grouped into calls."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import msgspec
from msgspec.structs import asdict, replace

from mandated.assessment.routes import Card

# No cut leaves less of a text than this, even if the card then stays over its budget.
_SHORTEST_CUT: Final = 400

# `<` opens both our fence and most chat templates' control tokens; `[INST]` is the other kind of token. The rest end
# a line or cannot be seen. All of them occur only inside JSON strings, where an escape means the same text, so a
# model that copies one into its evidence still quotes the original.
_UNSAFE: Final = re.compile(
    r"<|\[(?=/?[A-Z_]{3,}\])|[\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def render(card: Card, budget: int) -> str:
    """The card in at most `budget` bytes, if that can be done with every candidate and Ticket still on it.

    Long texts of the history and the Tickets are cut first, then the oldest history goes. Candidates are cut last.
    """
    return _fenced(_fitted(card, budget))


def too_long(card: Card, budget: int) -> set[str]:
    """The candidates that the model must see in full before they may pass, but that had to be cut.

    Those are an unlisted sender's `inferred` ones, where the part left out could ask for anything.
    """
    if card.strength != "inferred" or all(each.message.listed for each in card.candidates):
        return set()
    pairs = zip(card.candidates, _fitted(card, budget).candidates, strict=True)
    return {whole.message.trigger for whole, shown in pairs if whole != shown and not whole.message.listed}


def _readable_part(card: Card, budget: int) -> Card:
    """The card with as many candidates as fit without one being `too_long`, but at least one. The rest wait."""

    def first(count: int) -> Card:
        return replace(card, candidates=card.candidates[:count])

    if not too_long(card, budget):
        return card
    counts = range(2, len(card.candidates))
    return first(1 + bisect_left(counts, True, key=lambda count: bool(too_long(first(count), budget))))


def _fitted(card: Card, budget: int) -> Card:
    def fits(context: int, dropped: int, candidates: int) -> bool:
        return _size(_cut(card, context, dropped, candidates)) <= budget

    # A quarter of the budget stays with the context, so that one huge message cannot push all of it out.
    def leaves_room(dropped: int) -> bool:
        context_alone = _cut(replace(card, candidates=()), _SHORTEST_CUT, dropped, budget)
        return fits(_SHORTEST_CUT, dropped, budget) or _size(context_alone) <= budget // 4

    if fits(budget, 0, budget):
        return card
    dropped = bisect_left(range(len(card.history)), True, key=leaves_room)
    candidates = _longest(partial(fits, _SHORTEST_CUT, dropped), budget)
    context = _longest(lambda length: fits(length, dropped, candidates), budget)
    return _cut(card, context, dropped, candidates)


def pack(cards: Sequence[Card], budget: int, max_candidates: int) -> list[list[Card]]:
    """Group the cards into calls, `explicit` ones first. Strengths never mix, and no Thread is in two calls.

    A card that failed before goes alone: a text that makes the model refuse must not use up other Threads' attempts.
    """
    calls: list[list[Card]] = []
    shared: list[Card] = []
    size = candidates = 0
    for whole in sorted(cards, key=lambda card: card.strength != "explicit"):
        card = _readable_part(whole, budget)
        if any(candidate.last_problem for candidate in card.candidates):
            calls.append([card])
            continue
        card_size = len(render(card, budget).encode())
        size, candidates = size + card_size, candidates + len(card.candidates)
        if not shared or shared[0].strength != card.strength or size > budget or candidates > max_candidates:
            shared, size, candidates = [], card_size, len(card.candidates)
            calls.append(shared)
        shared.append(card)
    return calls


def _longest(fits: Callable[[int], bool], budget: int) -> int:
    lengths = range(_SHORTEST_CUT, budget + 1)
    return lengths[max(bisect_left(lengths, True, key=lambda length: not fits(length)) - 1, 0)]


def _cut(card: Card, context: int, dropped: int, candidates: int) -> Card:
    return replace(
        card,
        tickets=tuple(
            replace(
                ticket,
                request=_excerpt(ticket.request, context),
                latest_report=ticket.latest_report and _excerpt(ticket.latest_report, context),
            )
            for ticket in card.tickets
        ),
        history=tuple(replace(message, text=_excerpt(message.text, context)) for message in card.history[dropped:]),
        history_omitted=card.history_omitted + dropped,
        candidates=tuple(
            replace(each, message=replace(each.message, text=_excerpt(each.message.text, candidates)))
            for each in card.candidates
        ),
    )


def _excerpt(text: str, length: int) -> str:
    """Keeps both ends, since the request often follows a pasted log."""
    tail = length // 3
    mark = f" […{len(text) - length} characters left out…] "
    return text if len(text) <= length + len(mark) else text[: length - tail] + mark + text[-tail:]


def _size(card: Card) -> int:
    return len(_fenced(card).encode())


def _fenced(card: Card) -> str:
    lines = [
        _line("thread", {"key": card.thread, "strength": card.strength, "history_omitted": card.history_omitted}),
        *(_line("ticket", asdict(ticket)) for ticket in card.tickets),
        *(_line("history", asdict(message)) for message in card.history),
        *(_line("candidate", asdict(each.message) | asdict(each) | {"message": None}) for each in card.candidates),
    ]
    return "\n".join(["<card>", *lines, "</card>"])


def _line(kind: str, fields: dict[str, Any]) -> str:
    stated = {name: value for name, value in fields.items() if value not in (None, ())}
    return f"{kind} {_UNSAFE.sub(_escaped, msgspec.json.encode(stated).decode())}"


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"\\u{unit}" for unit in found[0].encode("utf-16-be").hex(" ", 2).split())
