"""Plain English for the names and reasons in the log."""

import re
from collections.abc import Iterable, Sequence
from typing import Final

import msgspec

from eventlog.events import DecisionMade, OpeningPost, TriggerReceived
from eventlog.places import settings_at
from eventlog.policy import Policy, table_key
from eventlog.vocabulary import DecisionReason, PolicyReason, RevalidationReason
from mandated.engine.authority.gate import ROW_BY_NAME, mode_for, strength_given
from mandated.engine.authority.names import entry_by_name
from mandated.engine.authority.senders import LIST_OF
from projections.records import Trigger

REASONS: Final[dict[DecisionReason, str]] = {
    "not_admitted": "the Gate did not admit it",
    "no_request": "it was not taken as a request for new work",
    "observed": "it qualified, but the policy only allowed recording that",
    "direction_unsettled": "it was not yet settled what should be done",
    "no_rule_matched": "it matched no enabled rule",
    "no_evidence": "the model quoted nothing from the Thread that shows the work is wanted",
    "ignored_from_card": "the model ignored it as unrelated to any enabled rule",
    "attach_refused": "the model wanted to attach it to a Ticket that may not take it",
    "withdrawn": "it was recalled, redacted or followed by a stop before it was judged",
    "text_dropped": "its text was not stored, because the day's limit on strangers' text had been reached",
    "already_handled": "it was already handled in the log that a restore replaced",
    "restored": "it may have been handled in the log that a restore replaced",
    "stop_not_explicit": "only an explicit message can stop work",
    "nothing_to_stop": "its Thread had no live Ticket, or none that it named",
    "daily_limit": "the day's limit of model requests was used up",
    "too_long": "the model could read only a part of it; `bytes_per_call` under [model] sets how much",
    "no_model": "a rule needs a model, and none was configured",
    "timeout": "the model did not answer in time",
    "model_error": "the request to the model failed",
    "bad_assessment": "the model gave no valid answer for it",
}

MANDATE_CHANGES: Final[dict[PolicyReason | RevalidationReason, str]] = {
    "rule_changed": "one of its rules has changed",
    "rule_disabled": "one of its rules is no longer enabled",
    "auto_off": "work like this is no longer accepted automatically",
    "requester_removed": "the policy no longer admits its sender",
    "restored": "the policy admits this work again",
    "source_gone": "its Source is gone, or no longer listens there",
}

_MOST_NAMED: Final = 5
_ROWS: Final = {
    "no_source": "the Source {source} has no entry in the policy",
    "closed_repository": "its work would be in {repository}, whose `from` does not name {place}",
    "ci_on_ticket_thread": "it is a CI result on a Thread that has Tickets",
    "ci": "it is a CI result on a Thread without Tickets",
    "listed_bot_addressed": "{who} is on the bot list and addressed the agent",
    "listed_bot_unaddressed": "{who} is on the bot list and did not address the agent",
    "other_bot": "{who} is a bot that is not on the bot list",
    "listed_addressed": "{who} is on the allow list and addressed the agent",
    "listed_followup": "{who} is on the allow list and wrote on a Thread that has Tickets",
    "listed_unaddressed": "{who} is on the allow list but did not address the agent",
    "unlisted_invited": "{who} is not on the allow list but addressed the agent",
    "unlisted_followup": "{who} is not on the allow list and wrote on a Thread that has Tickets",
    "unlisted_on_ticket_thread": "{who} is not on the allow list and wrote on a Thread that has Tickets",
    "unlisted_addressed": "{who} addressed the agent but is not on the allow list",
    "unlisted_unaddressed": "{who} is not on the allow list and did not address the agent",
}


def name(text: str) -> str:
    """A name from outside. One that could be read as part of the sentence around it is put in quotes."""
    return text if re.fullmatch(r"[\w@#/:~+=?&%.\[\]-]+", text) else msgspec.json.encode(text).decode()


def short_id(id: str) -> str:
    """The start of a commit's id or of a hash."""
    return name(id[:12])


def listed(words: Iterable[str]) -> str:
    *rest, last = [*words] or [""]
    return f"{', '.join(rest)} and {last}" if rest else last


def first_few(words: Sequence[str]) -> str:
    """Like `listed`, but the end of a long list is only counted."""
    named, rest = words[:_MOST_NAMED], words[_MOST_NAMED:]
    return listed([*named, f"{len(rest):,} more"] if rest else named)


def rules_named(rules: tuple[str, ...]) -> str:
    return f"the rule{'s' * (len(rules) > 1)} {listed(map(name, rules))}"


def version(hash: str | None) -> str:
    return f"policy {hash[:12]}" if hash else "no policy"


def sender_of(message: TriggerReceived | OpeningPost) -> str:
    return name(message.sender) if message.sender else "an unknown sender"


def bound_elsewhere(decision: DecisionMade, trigger: TriggerReceived, policy: Policy) -> bool:
    """The name was on its list and yet the sender was unlisted, so the name belonged to another account."""
    if decision.inputs.listed or (list := LIST_OF.get(trigger.sender_kind)) is None:
        return False
    entries = getattr(settings_at(policy, decision.inputs.policy_place), list)
    return entry_by_name(policy, entries, Trigger.received(trigger, 0, ""), list) is not None


def gate_grounds(decision: DecisionMade, trigger: TriggerReceived, policy: Policy) -> str:
    """Why this row of the Gate applied, and which setting decided."""
    inputs, result = decision.inputs, decision.gate
    source = settings_at(policy, inputs.policy_place).source
    row, wording = ROW_BY_NAME.get(result.row), _ROWS.get(result.row)
    if decision.policy is None:
        return "no policy had been applied yet"
    if row is None or wording is None:
        return f"its row {name(result.row)} applied"
    if row.name == "listed_followup" and inputs.stop:
        wording = "{who} is on the allow list and wrote a stop message"
    elif row.name == "other_bot" and inputs.listed:
        wording = "{who} is a listed bot that did not address the agent, on a Thread that has Tickets"
    who = sender_of(trigger)
    if bound_elsewhere(decision, trigger, policy):
        who = f"an account named {who} (that name is bound to another account)"
    if inputs.team:
        who += f", through the team {name(inputs.team)},"
    places = {"place": name(inputs.place or inputs.source), "repository": name(inputs.works_in or "")}
    grounds = [wording.format(who=who, source=name(inputs.source), **places)]
    given = source and strength_given(row, source, inputs.scope, public=inputs.public)
    followup = source.unlisted_followup if source else "ignore"
    if row.name == "unlisted_on_ticket_thread" and inputs.newest_stopped:
        grounds.append("the newest was stopped")
    elif row.name == "unlisted_on_ticket_thread" and followup == "inferred":
        grounds.append("the place is public")
    elif row.name == "unlisted_on_ticket_thread" or row.gives == "unlisted_followup":
        grounds.append(f"unlisted_followup is {followup}")
    elif row.gives not in (None, "explicit", "inferred"):
        grounds.append(f"for {name(inputs.scope)} the setting {row.gives} is {given or 'ignore'}")
    told = ", and ".join(grounds) + (", but the mode is off" if given and not result.strength else "")
    if result.table:
        renamed = f", under its old name {name(inputs.former_place)}," if inputs.former_place else ""
        told += f"; in {places['place']}{renamed} the table [{table_key(inputs.source, result.table)}] applied"
    return told


def observed_because(decision: DecisionMade, policy: Policy) -> str:
    if decision.inputs.backfilled:
        return "it is backfilled history, which starts no work"
    if (mode := mode_for(decision.inputs, policy)) != "auto":
        return f"the mode was {mode}" + (f" under the table {name(table)}" if (table := decision.gate.table) else "")
    return "every rule that it matched was on trial"
