"""The log and its projections as one database transaction sees them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Final

import sqlalchemy as sa

from eventlog.events import Event, Mandate, MandateIssued, PolicyChanged
from eventlog.instants import Instant
from eventlog.policy import Policy
from eventlog.store import Log, LoggedEvent
from eventlog.texts import REDACTED
from projections.records import Commit, MonthlyTokens, Reply, Thread, Ticket, WorkLink
from projections.tables import LIVE, Tables
from projections.thread_keys import thread_key
from projections.working_set import MissingRecord, WorkingSet

_NO_POLICY: Final = Policy()
_MAX_POLICIES: Final = 50


class Snapshot(WorkingSet):
    def __init__(self, connection: sa.Connection, tables: Tables = LIVE, through: int | None = None) -> None:
        super().__init__(connection, tables)
        self.connection = connection
        self.log = Log(connection)
        self.through = through
        """For a view of the past, its last position."""
        self._policies: dict[str, Policy] = {}
        self._remembered: dict[str, Policy] = {}
        self._texts: dict[int, str] = {}

    def thread_as_typed(self, name: str) -> Thread:
        """People leave out a repository's id. It is needed only if the first repository of that name has the Thread."""
        thread = self.thread(name)
        return thread if thread.since else self.thread(thread_key(self, name))

    def event(self, position: int) -> Event:
        return self.log.read(position).event

    def events_about(self, subject: str) -> list[LoggedEvent]:
        """For a view of the past, only those up to its position."""
        return [each for each in self.log.about(subject) if self.through is None or each.position <= self.through]

    def policy(self, hash: str | None) -> Policy:
        if hash is None:
            return _NO_POLICY
        if hash in self._remembered:
            return self._remembered[hash]
        if hash not in self._policies:
            if len(self._policies) == _MAX_POLICIES:
                del self._policies[next(iter(self._policies))]
            changed = self.event(self.policies[hash].position)
            if not isinstance(changed, PolicyChanged) or changed.hash != hash:
                raise MissingRecord(f"the policy {hash} is not where the projections say; run `mandated rebuild`")
            self._policies[hash] = changed.policy
        return self._policies[hash]

    def remember_policy(self, changed: PolicyChanged) -> None:
        """For a replay, whose events may not be in the database."""
        self._remembered[changed.hash] = changed.policy

    @property
    def policy_in_force(self) -> Policy:
        return self.policy(self.global_state.policy)

    def mandate(self, ticket: Ticket) -> Mandate:
        issued = self.event(ticket.mandate_position)
        if not isinstance(issued, MandateIssued) or issued.ticket != ticket.id:
            raise MissingRecord(f"the Mandate of {ticket.id} is not where the projections say; run `mandated rebuild`")
        return issued.mandate

    def live_tickets(self, latest: int | None = None) -> Sequence[Ticket]:
        table = self.tables.tickets
        live = table.select.where(table.c.ended_at.is_(None))
        return self.tickets.find(live.order_by(table.c.number.desc()).limit(latest))[::-1]

    def tokens_from_month(self, month: str) -> Sequence[MonthlyTokens]:
        table = self.tables.monthly_tokens
        return self.monthly_tokens.find(table.select.where(table.c.month >= month))

    def tokens_after_month(self, month: str) -> Sequence[MonthlyTokens]:
        table = self.tables.monthly_tokens
        found = self.monthly_tokens.find(table.select.where(table.c.month > month).order_by(table.c.key))
        return [row for row in found if row.tokens]

    def has_tokens(self) -> bool:
        return bool(self.monthly_tokens.find(self.tables.monthly_tokens.select.limit(1)))

    def last_event_through(self, month: str) -> Instant | None:
        # Times compare as text, and this follows every day of the month.
        position = self.log.position_at(f"{month}-32")
        return self.log.row(position)[3] if position else None

    def links_named(self, names: Collection[str]) -> Sequence[WorkLink]:
        table = self.tables.links
        found = self.links.find(table.select.where(table.c.name.in_(names)))
        return sorted(found, key=lambda link: (-link.position, link.key))

    def commits_starting_with(self, prefix: str) -> Sequence[Commit]:
        """At most two, which is enough to show that the prefix is ambiguous."""
        table = self.tables.commits
        following = self.commits.find(table.select.where(table.c.id >= prefix).order_by(table.c.id).limit(2))
        return [commit for commit in following if commit.id.startswith(prefix)]

    def text(self, id: int) -> str:
        if id not in self._texts:
            self.prefetch_texts((id,))
        return self._texts[id]

    def prefetch_texts(self, ids: Iterable[int]) -> None:
        missing = dict.fromkeys((id for id in ids if id not in self._texts), REDACTED)
        self._texts |= missing | self.log.texts(missing)

    def reply_texts(self, replies: Sequence[Reply]) -> list[str]:
        self.prefetch_texts(part for reply in replies for part in reply.parts if isinstance(part, int))
        return [
            "\n\n".join(filter(None, (part if isinstance(part, str) else self.text(part) for part in reply.parts)))
            for reply in replies
        ]

    def saved_prompts(self) -> dict[str, tuple[int, str]]:
        """By name, the revision and text of each prompt that the team has overridden or added."""
        saved = self.prompts.find(self.tables.prompts.select)
        return {each.name: (each.revision, self.text(each.text)) for each in saved if each.text}

    def flush(self) -> None:
        super().flush()
        self._texts = {}
