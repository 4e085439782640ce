"""The table and the indexes for each kind of record."""

from collections.abc import Container, Iterator
from typing import Any, Final, TypeVar

import sqlalchemy as sa

from eventlog.schema import Serial
from projections import records
from projections.projection import KeyedProjection, Projection

R = TypeVar("R", bound=records.Record)

# Raise it whenever a record, a table or a fold changes: `upgrade` then rebuilds. The folds read each other's
# records, so one projection cannot be rebuilt without the rest.
VERSION: Final = 4


class Tables:
    """One whole set of projections: the live one, or under a prefix a rebuild's shadow or a view of the past."""

    def __init__(self, prefix: str = "", *, temporary: bool = False, queried: Container[str] | None = None) -> None:
        """With `queried`, the tables that it does not name have only their keys in columns."""
        self.prefix = prefix
        self.metadata = sa.MetaData()
        text, number, flag = sa.Text, sa.BigInteger, sa.Boolean
        # A search by prefix needs the order of bytes, not of a language.
        bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

        def new_table(name: str, *columns: sa.Column[Any], **options: Any) -> sa.Table:
            keywords = ["TEMPORARY"] if temporary else []
            return sa.Table(prefix + name, self.metadata, *columns, prefixes=keywords, **options)

        def projection(
            table: str, record: type[R], by: str | None = None, /, only_changes: tuple[str, ...] = (), **columns: Any
        ) -> Projection[R]:
            if queried is not None and table not in queried:
                key = by or next(iter(columns))
                return KeyedProjection(table, record, new_table, {key: columns[key]})
            return Projection(table, record, new_table, columns, by, only_changes)

        self.global_state = projection("ledger", records.GlobalState, id=Serial)
        self.policies = projection("policies", records.PolicyVersion, hash=text)
        self.bindings = projection("bindings", records.Binding, key=text)
        self.teams = projection("teams", records.SourceTeams, source=text)
        self.places = projection("places", records.KnownPlace, key=text)
        self.place_names = projection("place_names", records.PlaceName, name=text)
        self.prompts = projection("prompts", records.Prompt, name=text)
        self.strangers = projection("strangers", records.StrangerUsage, account=text)
        self.would_accepts = projection("would_accepts", records.WouldAccepts, day=text)
        self.rule_counts = projection("rule_counts", records.RuleCounts, group=text)
        self.thread_matches = projection("thread_matches", records.ThreadMatches, thread=text)
        self.day_ranges = projection("day_ranges", records.DayRange, key=bytewise, first=number, last=number)
        self.thread_prefixes = projection("thread_prefixes", records.ThreadPrefix, name=text)
        self.week_totals = projection("week_totals", records.WeekTotals, key=text, week=text)
        self.seen_places = projection("seen_places", records.SeenPlace, place=text)
        self.threads = projection("threads", records.Thread, key=text)
        self.commits = projection("commits", records.Commit, id=text, ticket=text)
        self.links = projection("work_links", records.WorkLink, key=text, name=text)
        self.changes = projection(
            "changes",
            records.Change,
            position=Serial,
            merged_at=text,
            ticket=text,
            place=text,
            pull_request=text,
            url=text,
            merged_by=text,
            merge_commit=text,
            head=text,
            requester=text,
            policy=text,
            executor=text,
            agent=text,
            model=text,
            flagged=flag,
            flags=text,
            request=text,
        )
        self.triggers = projection(
            "triggers",
            records.Trigger,
            "key",
            only_changes=("queue", "unjudged_history", "listed_as"),
            position=Serial,
            key=text,
            source=text,
            thread=text,
            sender=text,
            sent_at=text,
            url=bytewise,
            text=number,
            backfilled=flag,
            queue=text,
            unjudged_history=flag,
            public=flag,
            listed_as=text,
            sender_id=text,
            has_opening=flag,
            folded_place=text,
        )
        self.decisions = projection(
            "decisions",
            records.Decision,
            number=Serial,
            at=text,
            trigger=text,
            outcome=text,
            reason=text,
            policy=text,
            rules_json=text,
            would_accept=flag,
            unhandled=flag,
            label=text,
            kind=text,
            label_queue=text,
            request=flag,
        )
        self.tickets = projection(
            "tickets",
            records.Ticket,
            "id",
            number=Serial,
            id=text,
            accepted_at=text,
            ended_at=text,
            phase=text,
            outcome=text,
            running=flag,
            needs_attention=flag,
            pull_request_url=bytewise,
            last_trouble=number,
            trigger=text,
            thread=text,
            policy=text,
            works_in=text,
            executor=text,
            shown_pull_request=text,
            first_pull_request_at=text,
            turns=number,
            tokens=number,
        )
        self.monthly_tokens = projection("monthly_tokens", records.MonthlyTokens, key=text, month=text)
        self.turn_tokens = projection(
            "turn_tokens",
            records.TurnTokens,
            key=text,
            at=text,
            ticket=text,
            turn=number,
            source=text,
            requester=text,
            place=text,
            executor=text,
            tokens=number,
            input_tokens=number,
            output_tokens=number,
            cost=sa.Double,
        )
        self.kept_transcripts = projection("kept_transcripts", records.KeptTranscript, key=text, at=text)
        self.shared_events = projection("shared_events", records.SharedEvent, position=Serial, type=text)
        self.inputs = projection("inputs", records.Input, id=Serial, ticket=text, due=flag, owned=flag)
        self.replies = projection("replies", records.Reply, id=Serial, ticket=text, thread=text, state=text)
        self.effects = projection(
            "effects",
            records.Effect,
            key=text,
            kind=text,
            source=text,
            place=number,
            revision=number,
            lane=text,
            executor=text,
            urgent=flag,
            not_before=text,
        )
        self.version = new_table(
            "projections",
            sa.Column("name", sa.Text, primary_key=True),
            sa.Column("version", sa.Integer, nullable=False),
        )

    def __iter__(self) -> Iterator[Projection[Any]]:
        return (value for value in vars(self).values() if isinstance(value, Projection))

    def indexes(self) -> list[sa.Index]:
        """Folds look up by key alone, so these are built in one sweep after a rebuild. Call it once for each set."""

        def index(name: str, *columns: sa.ColumnElement[Any], where: Any = None) -> sa.Index:
            return sa.Index(self.prefix + name, *columns, sqlite_where=where, postgresql_where=where)

        trigger, decision, ticket, effect = self.triggers.c, self.decisions.c, self.tickets.c, self.effects.c
        return [
            index("triggers_by_thread", trigger.thread, trigger.position),
            index("triggers_queued", trigger.position, where=trigger.queue.is_not(None)),
            index("triggers_stops", trigger.position, where=trigger.queue == "stop"),
            index("triggers_queued_by_thread", trigger.thread, trigger.position, where=trigger.queue.is_not(None)),
            index("triggers_unjudged_history", trigger.position, where=trigger.unjudged_history == sa.true()),
            index("triggers_by_url", sa.func.lower(trigger.url), where=trigger.url.is_not(None)),
            index("decisions_would_accept", decision.number, where=decision.would_accept == sa.true()),
            index("decisions_unhandled", decision.number, where=decision.unhandled == sa.true()),
            index("decisions_labelled", decision.number, where=decision.label.is_not(None)),
            index("decisions_to_label", decision.label_queue, decision.number, where=decision.label_queue.is_not(None)),
            index("tickets_by_phase", ticket.phase, ticket.number),
            index("tickets_by_end", ticket.ended_at),
            index("tickets_running", ticket.number, where=ticket.running == sa.true()),
            index("tickets_needing_attention", ticket.number, where=ticket.needs_attention == sa.true()),
            index("tickets_by_url", sa.func.lower(ticket.pull_request_url), where=ticket.pull_request_url.is_not(None)),
            index("work_links_by_name", self.links.c.name),
            index("changes_by_time", self.changes.c.merged_at, self.changes.c.position),
            index("week_totals_by_week", self.week_totals.c.week),
            index("monthly_tokens_by_month", self.monthly_tokens.c.month),
            index("turn_tokens_by_time", self.turn_tokens.c.at),
            index("kept_transcripts_by_time", self.kept_transcripts.c.at),
            index("inputs_by_ticket", self.inputs.c.ticket, self.inputs.c.due, self.inputs.c.id),
            index("replies_by_ticket", self.replies.c.ticket, self.replies.c.id),
            index("effects_in_order", effect.kind, effect.source, effect.executor, effect.urgent, effect.place),
            index("effects_settling", effect.not_before, where=effect.not_before.is_not(None)),
        ]


LIVE: Final = Tables()
