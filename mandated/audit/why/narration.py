"""The sentence for each event. What people and models wrote appears only as a quote."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import msgspec

from eventlog import events
from eventlog.policy import Policy
from eventlog.store import LoggedEvent
from eventlog.texts import REDACTED, Text
from eventlog.vocabulary import Via
from mandated.assessment.routes import Route
from mandated.audit.why import turns
from mandated.audit.why.approvals import approval_sentence
from mandated.audit.why.merges import merge_recorded
from mandated.audit.why.story_events import text_ids
from mandated.audit.why.wording import (
    MANDATE_CHANGES,
    REASONS,
    first_few,
    gate_grounds,
    listed,
    name,
    observed_because,
    rules_named,
    sender_of,
    short_id,
    version,
)
from mandated.queries.actors import actor_words
from projections.snapshot import Snapshot

_ASSIGNED: Final = {
    "accepted": "its first Assignment",
    "resumed": "a new Assignment, because it resumed",
    "retried": "a new Assignment, for a retry",
    "recovered": "a new Assignment, after an interrupted turn",
}
_SUBSCRIBED: Final = {
    "pull_request": "subscribed to its pull request, {}",
    "attached": "was attached to the Thread {}",
    "followed": "chose to follow {}, as context only",
}


class StoryEntry(msgspec.Struct):
    """One sentence about an event. `quote` is what a person or a model wrote."""

    position: int
    at: str
    topic: str
    text: str
    quote: str | None


class Sentence(NamedTuple):
    topic: str
    text: str
    quote: Text | str | None = None


class Narrator:
    def __init__(self, state: Snapshot, story: Sequence[LoggedEvent]) -> None:
        self._state = state
        self._story = story
        self.triggers = {event.trigger: event for *_, event in story if isinstance(event, events.TriggerReceived)}
        self._policies = {event.hash: event.policy for *_, event in story if isinstance(event, events.PolicyChanged)}
        self._reply_outcomes = {
            event.reply: f"was {'sent' if isinstance(event, events.ReplySent) else 'withdrawn'} at event {position}"
            for position, _, event in story
            if isinstance(event, events.ReplySent | events.ReplyWithdrawn)
        }
        state.prefetch_texts(text_ids(story))

    def story(self) -> list[StoryEntry]:
        return [
            StoryEntry(position, at, topic, text, self._quoted(quote))
            for position, at, event in self._story
            for topic, text, quote in self._tell(event, position)
        ]

    def routes(self, record: events.ModelRecord, trigger: str | None) -> list[Route]:
        """What the model answered for this Trigger. Nothing, once that is redacted."""
        answer = self._quoted(record.routes)
        try:
            routes = msgspec.json.decode(answer or "[]", type=list[Route])
        except msgspec.DecodeError:
            return []
        return [route for route in routes if route.trigger == trigger]

    def _quoted(self, quote: Text | str | None) -> str | None:
        return self._state.text(quote.id) if isinstance(quote, Text) else quote

    def _tell(self, event: events.Event, position: int) -> Iterator[Sentence]:
        match event:
            case events.DecisionMade():
                yield from self._decision(event)
            case events.SubscriptionAdded(model=events.ModelRecord() as record):
                yield from self._model(record, event.trigger)
                yield Sentence("Subscription", f"The router attached {name(event.trigger or '')} to {event.ticket}.")
            case events.TriggerReceived(opening_post=events.OpeningPost() as post):
                text = f"The opening post of {name(event.thread)}, by {sender_of(post)}, said this at the time:"
                yield Sentence("Trigger", text, post.text)
                yield _received(event)
            case events.PolicyChanged():
                yield from _policy_change(event)
            case events.ReplyQueued():
                words = "\n\n".join(filter(None, map(self._quoted, event.parts)))
                fate = self._reply_outcomes.get(position, "has not been sent yet")
                purpose = "call for attention" if event.purpose == "attention" else event.purpose
                yield Sentence("Reply", f"This {purpose} on {name(event.thread)} {fate}.", words)
            case _:
                if sentence := _of_trigger(event) or _of_forge(event) or _of_authority(event) or _of_work(event):
                    yield sentence

    def _decision(self, event: events.DecisionMade) -> Iterator[Sentence]:
        policy, gate = self._policies.get(event.policy or "", Policy()), event.gate
        admitted = f"Admitted as {gate.strength}" if gate.strength else "Not admitted"
        grounds = gate_grounds(event, self.triggers[event.trigger], policy)
        yield Sentence("Gate", f"{admitted}: {grounds} (row {name(gate.row)}, {version(event.policy)}).")
        if event.model:
            yield from self._model(event.model, event.trigger)
        else:
            for matched in event.rules:
                text = f"The built-in router found a keyword or label of the rule {name(matched)}."
                yield Sentence("Assessment", text, policy.rules[matched].text if matched in policy.rules else None)
        key, tickets = name(event.trigger), listed(event.tickets)
        if event.outcome == "accept":
            told = f"accepted {key} as {tickets}"
        elif event.outcome == "stop":
            told = f"stopped {tickets}, as {key} asked"
        elif event.would_accept:
            told = f"would have accepted {key}, but {observed_because(event, policy)}"
        else:
            verb = "ignored" if event.outcome == "ignore" else "could not judge"
            told = f"{verb} {key}" + (f": {REASONS[event.reason]} ({event.reason})" if event.reason else "")
        yield Sentence("Decision", f"{event.decision} {told}.")

    def _model(self, record: events.ModelRecord, trigger: str | None) -> Iterator[Sentence]:
        prompts = listed(f"{name(prompt)} {name(revision)}" for prompt, revision in record.prompts.items())
        call = f"event {record.call}, {record.tokens:,} tokens" + (f"; prompts {prompts}" if prompts else "")
        yield Sentence("Card", f"The model {name(record.model)} was shown this card ({call}).", record.card)
        if self._quoted(record.routes) == REDACTED:
            yield Sentence("Assessment", "The model's answer is redacted.")
        for route in self.routes(record, trigger):
            target = f" {name(route.ticket)}" if route.ticket else ""
            noted = ", with this note" * bool(route.note)
            yield Sentence("Assessment", f"The model answered: {route.action}{target}{noted}.", route.note)
            if assessment := route.assessment:
                for verdict in assessment.rules:
                    finding = f"the rule {name(verdict.rule)} {'matches' if verdict.matched else 'does not match'}"
                    yield Sentence("Assessment", f"It found that {finding}.", verdict.why or None)
                settled = "settled" if assessment.direction_settled else "not settled"
                yield Sentence("Assessment", f"It found that the direction of the work is {settled}.")
                for quotation in assessment.evidence:
                    yield Sentence("Assessment", "It gave this as evidence of intent.", quotation)


def _by(topic: str, actor: events.Actor, did: str) -> Sentence:
    why = ", giving this reason" * bool(actor.reason)
    return Sentence(topic, f"{actor_words(actor, name)} {did}{why}.", actor.reason)


def _received(event: events.TriggerReceived) -> Sentence:
    where = name(event.thread)
    if event.notice:
        target = name(event.target or "")
        news = {"moved": f"{where} moved to {target}", "recalled": f"{target} was recalled"}
        told = f"The Source reported that {news.get(event.notice, f'{where} was {event.notice}')}"
    else:
        kind = {"person": "", "bot": "The bot ", "ci": "The CI job "}[event.sender_kind]
        verb = {"mention": "mentioned the agent", "direct": "wrote to the agent directly", None: "wrote"}
        account = f" (account {name(event.sender_id)})" if event.sender_id not in (None, event.sender) else ""
        told = f"{kind}{sender_of(event)}{account} {verb[event.addressed]} on {where}"
    details = [name(event.trigger), *([name(event.url)] if event.url else [])]
    if event.labels:
        details.append(f"labelled {listed(map(name, event.labels))}")
    if event.public:
        details.append("in public")
    if event.text_dropped:
        details.append("stored without its text")
    if event.by:
        details.append(f"{'backfilled' if event.backfilled else 'read from a file'} by {actor_words(event.by, name)}")
    return Sentence("Trigger", f"{told} ({', '.join(details)}).", event.text)


def _of_trigger(event: events.Event) -> Sentence | None:
    match event:
        case events.TriggerReceived():
            return _received(event)
        case events.NameBound():
            bound = f"The listed name {name(event.name)} was bound to the account {name(event.account)}."
            return Sentence("Trigger", bound)
        case events.TriggerRequeued(by=events.Actor() as actor):
            return _by("Trigger", actor, f"asked for {name(event.trigger)} to be judged again")
        case events.TriggerRequeued(team=str(team)):
            found = f"The sender of {name(event.trigger)} was found in the team {name(team)}"
            return Sentence("Trigger", f"{found}, so the stop waited to be judged again.")
        case events.TriggerRequeued():
            key = name(event.trigger)
            return Sentence("Trigger", f"No Ticket owned {key} any more, so it waited to be judged again.")
        case events.TriggerRecalled():
            return Sentence("Trigger", f"{name(event.trigger)} was recalled.")
        case events.TriggerScreened(failure=failure) if failure:
            return Sentence("Eval", f"It is not known whether {name(event.trigger)} means stop: {REASONS[failure]}.")
        case events.EvalFailed():
            failed = f"An attempt to judge it failed, and was queued for a retry: {REASONS[event.reason]}."
            return Sentence("Eval", failed, event.problem)
        case events.TicketLeftBehind():
            fate = f"ended as {event.outcome}" if event.outcome else "was still live"
            work = f" Its pull request was {name(event.url or event.pull_request)}." if event.pull_request else ""
            return Sentence("Restore", f"In the log that a restore replaced it was {event.was}, which {fate}.{work}")
        case events.DecisionDismissed():
            return _by("Decision", event.by, f"marked {event.decision} as handled")
        case events.DecisionLabelled():
            return _by("Decision", event.by, f"labelled {event.decision} as {event.label}")
        case events.TextsRedacted():
            return _by("Redaction", event.by, "erased texts of this story")
    return None


def _of_forge(event: events.Event) -> Sentence | None:
    match event:
        case events.PlaceRenamed():
            renamed = f"{name(event.place)} was renamed to {name(event.to)}"
            return Sentence("Place", f"{renamed}. It kept its old name's settings until the next `policy apply`.")
        case events.PlaceReplaced():
            taken = f"Another repository took the name {name(event.place)}"
            return Sentence("Place", f"{taken}. Its Threads have its id, {name(event.place_id)}, in their keys.")
        case events.TeamChanged():
            changes = [
                f"{name(login)} (account {name(account)}) {verb}"
                for verb, members in (("was in it", event.joined), ("had left it", event.left))
                for account, login in members.items()
            ]
            shown = f": {first_few(changes)}" if changes else ""
            return Sentence("Team", f"The team {name(event.team)} was read{shown}.")
        case events.TeamUnreadable():
            return Sentence("Team", f"The team {name(event.team)} could not be read.", event.cause)
        case events.TeamExpired():
            return Sentence(
                "Team", f"The team {name(event.team)} had been unreadable for a day, so it admitted nobody."
            )
    return None


def _policy_change(event: events.PolicyChanged) -> Iterator[Sentence]:
    how = f"in {event.policy.mode} mode, from {'a' if event.origin == 'file' else 'the'} {name(event.origin)}"
    yield _by("Policy", event.by, f"{'proposed' if event.approved_by else 'applied'} {version(event.hash)}, {how}")
    if event.approved_by:
        yield _by("Policy", event.approved_by, "approved it, which put it in force")
    elif event.only_revokes:
        yield Sentence("Policy", "It needed no second person, because it only revoked access.")


_VIA: Final[dict[Via, str]] = {
    "addressed": "it was addressed to the agent",
    "followup": "it followed up on earlier work",
    "admission": "the admission table let it in",
    "bot": "it came from a listed bot",
}


def _of_authority(event: events.Event) -> Sentence | None:
    match event:
        case events.MandateIssued(mandate=mandate):
            rules = f", limited to {rules_named(mandate.rules)}" if mandate.rules else ""
            basis = f"{_VIA[mandate.via]}, under {version(mandate.policy)}{rules}"
            basis += f", for work in {name(mandate.works_in)}" if mandate.works_in else ""
            return Sentence("Mandate", f"{event.ticket} got an {mandate.strength} Mandate for that request: {basis}.")
        case events.MandateWithdrawn():
            return Sentence("Mandate", f"The Mandate of {event.ticket} was withdrawn.")
        case events.MandateRevalidated():
            result = f"failed, because {MANDATE_CHANGES[event.failure]}" if event.failure else "passed"
            old, new = version(event.issued_under), version(event.checked_against)
            told = f"The Mandate of {event.ticket}, issued under {old}, was checked against {new} and {result}."
            return Sentence("Revalidation", told)
        case events.InputAdded(kind="policy", reason=reason) if reason:
            told = f"{event.ticket} was told that {MANDATE_CHANGES[reason]} ({reason})"
            return Sentence("Policy", f"{told}. Its Mandate stayed in force.")
        case events.InputAdded(kind="message"):
            role = "to handle" if event.owned else "as context only"
            return Sentence("Input", f"{event.ticket} was given {name(event.trigger or '')} {role}.")
        case events.InputReleased():
            verb = "handed back" if event.handed_back else "released"
            return Sentence("Input", f"{event.ticket} {verb} {name(event.trigger)}.")
        case events.SubscriptionAdded() if event.role in _SUBSCRIBED:
            return Sentence("Subscription", f"{event.ticket} {_SUBSCRIBED[event.role].format(name(event.thread))}.")
        case events.SubscriptionRemoved():
            return Sentence("Subscription", f"{event.ticket} left {name(event.thread)} as unrelated.")
        case events.AssignmentMade(by=events.Actor() as actor):
            return _by("Assignment", actor, f"retried {event.ticket}, as {event.assignment}")
        case events.AssignmentMade():
            return Sentence("Assignment", f"{event.ticket} got {_ASSIGNED[event.cause]}: {event.assignment}.")
        case events.TicketResumed():
            return Sentence("Ticket", f"{name(event.trigger)} resumed {event.ticket}, under the same Mandate.")
        case events.TicketEnded(by=events.Actor() as actor):
            return _by("Ticket", actor, f"stopped {event.ticket}")
        case events.TicketEnded():
            cause = f", because of {name(event.trigger)}" if event.trigger else ""
            return Sentence("Ticket", f"{event.ticket} ended as {event.outcome}{cause}.")
    return None


def _of_work(event: events.Event) -> Sentence | None:
    match event:
        case events.TurnStarted():
            return Sentence("Turn", turns.turn_started(event))
        case events.AgentIdentified():
            return Sentence("Turn", turns.agent_ran(f"Turn {event.turn}", event.agent))
        case events.ConfigurationChanged():
            return Sentence("Configuration", turns.configuration_changed(event))
        case events.TurnEnded() if event.outcome != "finished":
            return Sentence("Turn", f"Turn {event.turn} ended as {event.outcome.replace('_', ' ')}.", event.cause)
        case events.SpendingHeld() | events.SpendingReleased():
            return Sentence("Budget", turns.spending_changed(event))
        case events.BudgetReached():
            budget = f"{event.budget} budget ({event.limit:,.10g})"
            return Sentence("Budget", f"{event.ticket} reached its {budget} and was held.")
        case events.ReportFiled():
            reporter = "host" if event.by_host else "Executor"
            return Sentence("Report", f"The {reporter} reported {event.status}.", event.summary)
        case events.QuestionAsked():
            return Sentence("Report", "The Executor asked a question.", event.question)
        case events.CallRefused():
            return Sentence("Refusal", "The host refused one of the Executor's calls.", event.cause)
        case events.ApprovalRequested():
            return Sentence("Approval", approval_sentence(event), event.files)
        case events.ApprovalGiven() | events.ApprovalRejected() | events.ApprovalIgnored():
            return Sentence("Approval", approval_sentence(event))
        case events.PublishingRequested(commit=str(commit)):
            return Sentence("Publishing", f"{short_id(commit)} was queued to be checked again and published.")
        case events.PublishingRequested():
            return Sentence("Publishing", "The Executor asked for its work to be published.", event.title)
        case events.PublishingRefused():
            return Sentence("Refusal", "The host refused to publish the work.", event.cause)
        case events.PublishingWithdrawn():
            return Sentence("Publishing", "Work that was not published yet was withdrawn.")
        case events.PushStarted():
            return Sentence("Publishing", f"The host began a push to {name(event.branch)}.")
        case events.CommitsPushed():
            commits = listed(short_id(commit) for commit in event.commits)
            return Sentence("Publishing", f"The host pushed {commits} to {name(event.branch)}.", event.files)
        case events.MergeRecorded():
            return Sentence("Merge", merge_recorded(event))
        case events.PullRequestPublished():
            return Sentence("Publishing", f"The pull request {name(event.url or event.thread)} was published.")
        case events.PullRequestClosed():
            commit = f" as {short_id(event.merge_commit)}" if event.merge_commit else ""
            outcome = f"merged{commit}" if event.merged else "closed"
            return Sentence("Publishing", f"{name(event.thread)} was {outcome}.")
        case events.ReplyWithdrawn(by=events.Actor() as actor):
            return _by("Reply", actor, f"withdrew the reply of event {event.reply}")
        case events.ReplyWithdrawn() if event.cause:
            return Sentence("Reply", f"The reply of event {event.reply} could never be sent.", event.cause)
        case events.ResolveEnded() if not event.withdrawn:
            return Sentence("Publishing", f"The review thread of {name(event.trigger)} was resolved.")
    return None
