"""The log of a company, made a day at a time by the Engine itself. A larger log has more days, not busier ones."""

import json
from datetime import UTC, datetime, timedelta
from hashlib import sha1
from itertools import accumulate, count
from random import Random

import msgspec

from eventlog import events
from eventlog.agent_actions import ToolCall
from eventlog.instants import instant
from mandated.engine import commands
from mandated.engine.intake import evals, receiving
from mandated.engine.work import publishing, replies, turns
from mandated.home.folder import Home
from mandated.home.installation import Installation
from mandated.home.lock import locked
from mandated.service.recording import record_diff
from mandated.service.transaction import Transaction
from projections.queries import backlog
from tests.support import approvals
from tests.support.home import INBOX, message
from tests.support.world import OPERATOR, World

CONFIG = f"""{INBOX}
[executor]
kind = "command"
sandbox = "none"
command = ["true"]
[budgets]
turns_per_ticket = 100_000
tokens_per_ticket = 1_000_000_000_000
"""
SOURCE_THAT_IS_GONE = '[sources.old]\nkind = "inbox"\n'
PLACES = [f"{team}-{number}" for team in ("web", "api", "data") for number in range(100)]
STAFF = [f"dev-{number}" for number in range(120)]
SPARE = 30
"""How many there are, at least, of each thing that a command uses up."""

_EVENTS_A_DAY = 480
_MESSAGES_A_DAY = 100
_SYLLABLES = ("ba", "ke", "tor", "lin", "mu", "sha", "ver", "di", "on", "pel", "ra", "qui", "zo", "nat", "ex", "fi")
_WORDS = ["the", "page", *(a + b + c for a in _SYLLABLES for b in _SYLLABLES for c in _SYLLABLES)]
_HOW_COMMON = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def policy(version=0, *, leavers=0, more=""):
    tables = (
        f'places."{place}".allow = {json.dumps(["team:staff", f"guest-{number + version}"])}'
        for number, place in enumerate(PLACES[::3])
    )
    return f"""{more}
rules.slow = {{ text = "Something is slow.", keywords = ["slow", "timeout"] }}
rules.links = {{ text = "A link leads nowhere.", keywords = ["404"] }}
[sources.old]
allow = ["dev-0"]
[sources.inbox]
allow = {json.dumps(["team:staff", *(f"leaver-{number}" for number in range(leavers, SPARE))])}
teams.staff = {json.dumps(STAFF)}
admission.messages.unlisted_unaddressed = "inferred"
approvals.infra = {{ paths = ["/infra"], by = ["dana"] }}
spending.everyone.tokens_per_month = 1_000_000_000_000
""" + "\n".join(tables)


class Company(World):
    """T-1 lives on one Thread from the first day to the last, with a turn each day. T-2 is merged early on."""

    def __init__(self, connection, installation):
        self.connection, self.state = connection, Transaction(connection, installation)
        self._sources, self._random, self._ids = installation.sources, Random(1), count(1)
        self._threads, self._live, self._answered = [], [], 0

    def events(self, after=0):
        """Only their positions, which is much cheaper."""
        return list(range(after, self.state.position))

    def live_through(self, days):
        first = datetime.now(UTC) - timedelta(days=days)
        for day in range(days):
            self._begin_day(first + timedelta(days=day))
            if day % 7 == 0:
                self.apply(policy(day))
            if day == 0:
                self._play([self._said("dev-0", "@agent look after this", "long", PLACES[0])])
                self._play([self._said("dev-1", "@agent mind the zeppelin", "early", PLACES[1])])
            self._backfill([self._chat() for _ in range(_MESSAGES_A_DAY // 5)])
            self._play([*self._closings(), *(self._chat() for _ in range(_MESSAGES_A_DAY))])
            self._work()
            self._label()
            self.connection.commit()
        self._leave_things_to_do()
        self.connection.commit()

    def _begin_day(self, start):
        self._day, self.state.now = start, instant(start)

    def _text(self, words):
        return " ".join(self._random.choices(_WORDS, cum_weights=_HOW_COMMON, k=words))

    def _said(self, sender, text, thread, place):
        id = next(self._ids)
        more = {"place": place, "sender_id": f"id-{sender}", "url": f"https://example.org/{id}"}
        return message(id, thread, sender, text, at=self._day.isoformat(), **more)

    def _chat(self):
        random = self._random
        kind, text = random.random(), self._text(int(random.lognormvariate(3.2, 0.9)) + 1)
        sender = random.choice(STAFF) if random.random() < 0.4 else f"user-{int(random.paretovariate(0.3))}"
        if kind < 0.04:
            return self._said(sender, text, "long", PLACES[0])
        if kind < 0.14:
            return self._said(sender, text, "lounge", PLACES[2])
        if kind < 0.55 and self._threads:
            return self._said(sender, text, *random.choice(self._threads[-100:]))
        self._threads.append((f"t{len(self._threads)}", PLACES[int(len(PLACES) * random.random() ** 2)]))
        if kind < 0.63:
            return self._said(random.choice(STAFF), f"@agent {text}", *self._threads[-1])
        opening = random.choice(("It is slow. ", "I get a 404. ", "@agent ", "登录很慢。", "", "", "", ""))
        return self._said(sender if opening != "@agent " else "mallory", opening + text, *self._threads[-1])

    def _arrivals(self, lines, source="inbox"):
        return [arrival for line in lines for arrival in self._sources[source].read(json.dumps(line).encode())]

    def _play(self, lines, source="inbox"):
        known = self.state.global_state.tickets
        self.play(*self._arrivals(lines, source))
        self._live += [f"T-{number + 1}" for number in range(known, self.state.global_state.tickets)]

    def _backfill(self, lines):
        """Messages from two years before."""
        sent = (self._day - timedelta(days=730)).isoformat()
        self.do(receiving.receive_history, self._arrivals(line | {"at": sent} for line in lines))
        self.do(evals.judge_history, backlog.waiting_history(self.state, len(lines)))

    def _closings(self):
        """Most pull requests are merged within days, and a few stay open for good."""
        for ticket in map(self.ticket, self._live):
            if ticket.pull_request and ticket.number % 20 != 1 and self._random.random() < 0.5:
                reviews = [{"by": self._random.choice(STAFF), "commit": ticket.head}] * (ticket.number % 5 > 0)
                merge = {"merged_by": "dana", "head": ticket.head, "merge_commit": self._commit(), "reviews": reviews}
                how = {"closed": "closed"} if ticket.number % 7 == 0 else {"closed": "merged"} | merge
                yield {"id": next(self._ids), "thread": f"{ticket.id}/pr"} | how

    def _commit(self):
        return sha1(str(next(self._ids)).encode()).hexdigest()

    def _work(self):
        self._live = [id for id in self._live if self.ticket(id).live]
        for id in self._live:
            if self.ticket(id).turn_due:
                self._turn(id)
        queued = (self.state.replies.get(position + 1) for position in range(self._answered, self.state.position))
        waiting = [each.id for each in queued if each and each.state == "waiting" and each.thread.startswith("inbox")]
        self.do(replies.record_sent, waiting)
        self._answered = self.state.position

    def _turn(self, id):
        self.start(id)
        ticket, keep = self.ticket(id), self.state.keep
        for part in range(1, self._random.randint(2, 4)):
            calls = (
                ToolCall(number=part * 10 + n, kind="execute", command=self._text(4), result="completed")
                for n in range(10)
            )
            lines = "".join(f"{self._text(12)}\n" for _ in range(40))
            recorded = {"lines": keep(lines), "tool_calls": keep(msgspec.json.Encoder().encode_lines(calls).decode())}
            self.state.append(events.TranscriptRecorded(ticket=id, turn=ticket.turn.number, end=part, **recorded))
            self.do(turns.spend, id, ticket.turn.number, self._random.randint(1_000, 90_000), 500)
        if ticket.number % 25 == 3:
            self.report("blocked", id, question=self._text(15))
        else:
            self.report("ready", id, pull_request={"title": self._text(6), "body": self._text(60)})
        self.end(ticket=id)
        if self.ticket(id).publishing:
            self._publish(id)

    def _publish(self, id):
        ticket, commit = self.ticket(id), self._commit()
        path = "infra/main.tf" if ticket.number % 100 == 4 else "app.py"
        if approvals.try_to_push(self, approvals.changes(commit, {path: commit}), id):
            request = ticket.publishing
            self.do(publishing.record_push, id, f"mandated/{id}", [commit])
            record_diff(id, commit, "".join(f"+{self._text(8)}\n" for _ in range(30)), self.state)
            self.do(publishing.record_pull_request, id, request, f"inbox:{id}/pr", f"https://example.org/pull/{id}")

    def _label(self):
        latest = self.state.global_state.decisions
        for number in self._random.sample(range(latest - _MESSAGES_A_DAY, latest), 8):
            decision = self.state.decisions[number + 1]
            if decision.reason in ("no_rule_matched", "observed") or decision.outcome == "accept":
                self.do(commands.label, decision.id, self._random.choice(("right", "right", "wrong")), OPERATOR)

    def _leave_things_to_do(self):
        """Unavailable Decisions, replies that cannot be sent, and a policy that takes proposals."""
        self.apply(policy(more='rules.typos.text = "Only a model can tell."'))
        self._play([self._said("user-1", self._text(9), f"u{number}", PLACES[3]) for number in range(4 * SPARE)])
        self.apply(policy(more="changes.second_person = true"))
        self._play([message(number, number, "dev-0", "@agent do it") for number in range(SPARE)], "old")
        self._work()


def fill(new_home, size):
    """A home with about that many events."""
    home = new_home(CONFIG + SOURCE_THAT_IS_GONE)
    installation = Installation(Home(home.path), {})
    with locked(installation.home) as connection:
        Company(connection, installation).live_through(max(2, size // _EVENTS_A_DAY))
    settings = home.path / "mandated.toml"
    settings.write_text(settings.read_text().replace(SOURCE_THAT_IS_GONE, ""))
    home("run")
    return home
