"""The Engine over a real store in memory, with no runtime: a test gives a command and gets the events."""

from dataclasses import dataclass, field
from functools import cache

import msgspec
import sqlalchemy as sa

import migrations
from eventlog.arrivals import Arrival
from eventlog.policy import Policy
from eventlog.texts import Text
from mandated.engine import settings
from mandated.engine.intake import evals, receiving
from mandated.engine.state import Budgets, Person
from mandated.engine.work import calls, turns
from mandated.home.toml_files import parse_toml
from mandated.service.stops_first import stops_first
from mandated.service.transaction import Transaction
from projections.rebuild import Rebuild
from projections.replay import differences
from projections.tables import LIVE
from tests.support.home import POLICY

NOON = "2026-03-01T12:00:00.000000Z"
OPERATOR = Person("operator")
AUTO = """
mode = "auto"
rules.slow = { text = "Something is slow.", keywords = ["slow"] }
sources.inbox = { allow = ["alice", "carol"], bots = ["renovate"], \
admission.messages.unlisted_unaddressed = "inferred" }
"""


@dataclass
class Setting:
    budgets: Budgets = field(default_factory=Budgets)
    has_model: bool = False
    candidates_per_call: int = 20
    has_executor: bool = True
    listening: bool = True
    workplaces: dict = field(default_factory=dict)

    def workplace(self, source):
        return self.workplaces.get(source)

    def place(self, thread):
        return thread.partition(":")[0] if ":" in thread else None

    def listens(self, thread):
        return self.listening


@cache
def _empty_log():
    connection = sa.create_engine("sqlite://").connect()
    with connection.begin():
        migrations.upgrade(connection)
        Rebuild(connection).step()
    return connection


def said(id, sender, text, thread="12", **more):
    """A text that starts with `@agent` is a mention."""
    fields = {"addressed": "mention" if text.startswith("@agent") else None, "scope": "messages"} | more
    return Arrival(key=f"inbox:{id}", thread=f"inbox:{thread}", sender=sender, text=text, **fields)


def notice(id, kind, thread="12", **more):
    return Arrival(key=f"inbox:{id}", thread=f"inbox:{thread}", scope="messages", text=kind, notice=kind, **more)


class World:
    def __init__(self, policy=POLICY, **setting):
        self.setting = Setting(**setting)
        self.connection = sa.create_engine("sqlite://").connect()
        _empty_log().connection.driver_connection.backup(self.connection.connection.driver_connection)
        self.state = Transaction(self.connection, self.setting)
        self.state.now = NOON
        self.result = None
        if policy is not None:
            self.apply(policy)

    def do(self, decision, *arguments):
        """The events that it appended, with each text in place of its digest. `result` is what it returned."""
        before = self.state.position
        self.result = self.state.run(decision(self.state, *arguments))
        self.state.flush()
        return self.events(before)

    def act(self, decision, *arguments):
        """As the running service does it: waiting stops are decided first."""
        before = self.state.position
        stops_first(lambda _: self.do(decision, *arguments))(self.state)
        return self.events(before)

    def events(self, after=0):
        return [self._spelled_out(self.state.event(position)) for position in range(after + 1, self.state.position + 1)]

    def _spelled_out(self, value):
        if isinstance(value, Text):
            return self.state.text(value.id)
        if isinstance(value, msgspec.Struct) and not isinstance(value, Policy):
            return type(value)(**{name: self._spelled_out(getattr(value, name)) for name in value.__struct_fields__})
        return tuple(map(self._spelled_out, value)) if isinstance(value, tuple) else value

    def apply(self, policy):
        return self.do(settings.apply_policy, parse_toml(policy, Policy, "test"), "file", OPERATOR)

    def receive(self, *arrivals):
        return self.do(receiving.receive, arrivals)

    def judge(self):
        """Passes, until nothing more is decided."""
        c, before = LIVE.triggers.c, self.state.position
        queued = LIVE.triggers.select.where(c.queue.is_not(None)).order_by(c.position)
        while self.act(evals.judge, self.state.triggers.find(queued)):
            pass
        return self.events(before)

    def play(self, *arrivals):
        return self.receive(*arrivals) + self.judge()

    def start(self, ticket="T-1"):
        return self.act(turns.start_turn, ticket, {})

    def call(self, tool, ticket="T-1", turn=None, **arguments):
        return self.act(calls.take_call, ticket, turn or self.ticket(ticket).turn, {"tool": tool} | arguments)

    def report(self, status, ticket="T-1", **arguments):
        return self.call("report", ticket, status=status, summary=f"It is {status}.", **arguments)

    def end(self, ending="finished", cause=None, ticket="T-1"):
        return self.do(turns.end_turn, ticket, self.ticket(ticket).turn.number, ending, cause)

    def ticket(self, id="T-1"):
        return self.state.tickets[id]

    def trigger(self, id):
        return self.state.triggers[f"inbox:{id}"]

    def decisions(self):
        """Each as its Trigger's id, its outcome, and its reason or Tickets."""
        made = (self.state.decisions[number] for number in range(1, self.state.global_state.decisions + 1))
        return [(each.trigger.partition(":")[2], each.outcome, each.reason or ",".join(each.tickets)) for each in made]

    def rebuild_differences(self):
        self.connection.commit()
        return differences(self.connection, lambda _: None)


def working(policy=POLICY, **setting):
    """Alice's request on Thread 12 is T-1, in its first turn."""
    world = World(policy, **setting)
    world.play(said(1, "alice", "@agent add a timeout"))
    world.start()
    return world


def kinds(events):
    return [event.type for event in events]
