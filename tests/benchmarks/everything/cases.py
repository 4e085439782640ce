"""What is asked of each command and route. The lists of both, and of their options, come from the product."""

import inspect
from functools import cached_property
from importlib import import_module
from itertools import count

import msgspec
from cyclopts import App

from eventlog.policy import Policy
from mandated.cli.dispatch import COMMANDS
from mandated.commands import control
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.home.toml_files import parse_toml
from mandated.web.routes import ROUTES
from tests.benchmarks.everything.company import policy
from tests.support.home import message

NOT_TIMED = {
    "serve": "timed until it listens, with the routes",
    "worker": "it reads no log",
    "GET /api/changes/reconcile": "it needs a forge",
}

FILTERS = {
    "search": ("page", "zeppelin", "slow page", "登录很慢", "nothing"),
    "place": ("web-0", "data-*", "nowhere"),
    "sender": ("dev-1", "nobody"),
    "thread": ("inbox:lounge", "inbox:early"),
    "source": ("inbox", "old"),
    "policy": ("{first_policy}",),
    "rule": ("links",),
    "since": ("7d",),
    "until": ("{second_day}",),
    "sent_since": ("7d",),
    "sent_until": ("2020-01",),
    "phase": ("awaiting_review", "ended"),
    "label": ("wrong",),
    "purpose": ("attention",),
    "state": ("waiting",),
    "ticket": ("T-2",),
    "type": ("policy", "ticket"),
    "subject": ("T-2",),
}
"""Whatever reads and has one of these options is also timed with each of its values."""
FLAGS = {"live", "requester_removed", "with_pull_request", "would_accept", "unmatched", "unhandled", "request"}
FLAGS |= {"labelled", "backfilled", "waiting", "flagged"}

_SUBJECTS = ("T-1", "T-2", "D-200", "inbox:200", "https://example.org/200", "{commit}")

READING_COMMANDS = {
    "triggers": ("", "--limit 1000000"),
    "tickets": ("", "--all", "--json", "--outcome stopped"),
    "log": ("", "--all"),
    "decisions": ("", "--all", "--json", "--csv", "--sample 20", "--outcome stop", "--reason too_long"),
    "ticket": ("T-1", "T-2", "T-2 --at {head}"),
    "transcript": ("T-1", "T-2", "T-1 --turn 2"),
    "diff": ("T-4",),
    "why": _SUBJECTS,
    "changes": ("", "--csv"),
    "export": ("", "--texts"),
    "evidence": ("{new_file}.zip",),
    "verify": ("", "--decisions"),
    "usage": ("", "--by month", "--by requester"),
    "policy simulate": ("{draft_file}", "{draft_file} --all"),
    "policy explain": ("inbox:web-0 dev-1",),
    "policy test": ("--from-labels",),
    "policy diff": ("{first_policy}",),
    "prompt show": ("team/delivery",),
    "prompt diff": ("team/delivery",),
    "prompt render": ("router", "executor T-1"),
    "backup": ("{new_file}.db",),
}
"""The arguments of those that need any. A name in braces is one of `Examples`."""

WRITING_COMMANDS = {
    "init": ("",),
    "ingest": ("{message_file}",),
    "run": ("{message_file}",),
    "backfill": ("{message_file}",),
    "label": ("{would_accept} right",),
    "reevaluate": (
        "{unavailable}",
        "--unavailable --dry-run",
        "--rule links --outcome ignore --dry-run",
        "--outcome ignore --dry-run",
    ),
    "dismiss": ("{unavailable}", "--sender nobody"),
    "withdraw": ("{waiting_reply}",),
    "pause": ("",),
    "resume": ("",),
    "retry": ("T-1",),
    "stop": ("{live_ticket}",),
    "policy apply": ("{stricter_file} --force",),
    "policy approve": ("{proposal}",),
    "policy withdraw": ("{proposal}",),
    "prompt set": ("team/delivery {text_file}",),
    "prompt keep": ("team/delivery",),
    "prompt reset": ("team/delivery",),
    "prompt restore": ("team/delivery 1",),
    "token create": ("token-{number} --role auditor",),
    "token revoke": ("{token}",),
    "redact": ("{trigger} --yes", "--sender mallory --dry-run", "--sender dev-7 --dry-run"),
    "rebuild": ("--check", "", "--search-index"),
    "upgrade": ("",),
    "restore": ("{backup}",),
    "move": ("sqlite:///{new_file}.db",),
}

_OF_A_TICKET = ("", "/transcript", "/pushed")
_TICKETS = ({"id": "T-1"}, {"id": "T-2"})
_DRAFT = ({"toml": "{draft}"},)
ROUTE_FIELDS = {
    **{
        f"GET {root}/tickets/{{id}}{part}": _TICKETS for root in ("", "/api") for part in ("", "/transcript", "/pushed")
    },
    **{f"GET {root}/tickets/{{id}}/diff": ({"id": "T-4"},) for root in ("", "/api")},
    **{f"GET {root}/why": tuple({"subject": each} for each in _SUBJECTS) for root in ("", "/api")},
    **{f"GET {root}/overview": ({}, {"weeks": 52}) for root in ("", "/api")},
    **{f"GET {root}/usage": ({}, {"by": "month"}) for root in ("", "/api")},
    **{f"GET {root}/policy/explain": ({"place": "inbox:web-0", "name": "dev-1"},) for root in ("", "/api")},
    **{f"GET {root}/prompts/{{name:path}}": ({"name": "team/delivery"},) for root in ("", "/api")},
    **{f"GET {path}": tuple({"q": each} for each in FILTERS["search"]) for path in ("/search", "/search/all")},
    "GET /label": ({}, {"queue": "misses"}),
    "GET /prompts/new": ({"name": "new-skill"},),
    "GET /api/policy/diff": ({"old": "{first_policy}"},),
    "GET /api/prompts/render": ({"role": "router"},),
    "POST /api/policy/simulate": _DRAFT,
    "POST /policy/simulation": _DRAFT,
    "POST /api/decisions/{id}/label": ({"id": "{would_accept}", "label": "right"},),
    "POST /api/decisions/label": ({"csv": "id,label\n{would_accept},right"},),
    "POST /api/tickets/{id}/stop": ({"id": "{live_ticket}"},),
    "POST /api/tickets/{id}/retry": ({"id": "T-1"},),
    "POST /api/tickets/stop": ({"ids": ["{live_ticket}"]},),
    "POST /api/tickets/retry": ({"ids": ["T-1"]},),
    "POST /api/replies/{id}/withdraw": ({"id": "{waiting_reply}"},),
    "POST /api/decisions/{id}/reevaluate": ({"id": "{unavailable}"},),
    "POST /api/decisions/{id}/dismiss": ({"id": "{unavailable}"},),
    "POST /api/decisions/reevaluate": ({"unavailable": True, "dry_run": True},),
    "POST /api/decisions/dismiss": ({"unavailable": True, "dry_run": True},),
    "POST /api/policy/apply": ({"toml": "{stricter}", "base": "{policy}"},),
    "POST /api/policy/approve": ({"hash": "{proposal}"},),
    "POST /api/policy/withdraw": ({"hash": "{proposal}"},),
    "POST /api/prompts/{name:path}": ({"name": "skills/s{number}", "text": "# Brief\n\nBe brief.", "base": 0},),
    "POST /api/redact": ({"keys": ["{trigger}"], "yes": True},),
}


def commands():
    """Each name with its function."""
    for name, (target, _) in (each for group in COMMANDS.values() for each in group.items()):
        module, _, attribute = target.partition(":")
        found = getattr(import_module(f"mandated.cli.{module}"), attribute)
        if isinstance(found, App):
            yield from ((f"{name} {each}", found[each].default_command) for each in found if each[0] != "-")
        else:
            yield name, found


def _filters(options):
    for name in options:
        yield from ((name, value) for value in ((True,) if name in FLAGS else FILTERS.get(name, ())))


def reading_commands():
    """One that nobody has listed runs without arguments, so it is either timed or fails the measure."""
    for name, function in commands():
        if name not in WRITING_COMMANDS | NOT_TIMED:
            given = [f"{name} {each}".split() for each in READING_COMMANDS.get(name, ("",))]
            yield from given
            if given[0] == name.split():
                options = ("type" if each == "types" else each for each in inspect.signature(function).parameters)
                for option, value in _filters(options):
                    yield [*given[0], f"--{option.replace('_', '-')}", *([] if value is True else [value])]


def writing_commands():
    return [f"{name} {each}".split() for name, arguments in WRITING_COMMANDS.items() for each in arguments]


def requests():
    """Each route with its fields. Filters are tried once for each handler."""
    seen = set()
    for route in sorted(ROUTES, key=lambda route: route.method):
        if (name := f"{route.method} {route.path}") not in NOT_TIMED:
            yield from ((route, fields) for fields in ROUTE_FIELDS.get(name, ({},)))
            if route.method == "GET" and {} in ROUTE_FIELDS.get(name, ({},)) and route.handler not in seen:
                options = (each.encode_name for kind in route.arguments for each in msgspec.structs.fields(kind))
                yield from ((route, {option: value}) for option, value in _filters(options))
            seen.add(route.handler)


class Examples:
    """Fills the braces in a case. What a command uses up is a new one each time."""

    def __init__(self, home):
        self._home, self._numbers, self._leavers = home, count(200), 0
        self._supplies = {
            "would_accept": self._ids("decisions", "--would-accept", "--unlabelled"),
            "unavailable": self._ids("decisions", "--unhandled"),
            "waiting_reply": self._ids("replies", "--state", "waiting"),
            "live_ticket": self._ids("tickets", "--source", "old"),
        }

    def _ids(self, *command):
        return iter([row["id"] for row in self._home.rows(*command, "--limit", 30)])

    def fill(self, value):
        if isinstance(value, list):
            return list(map(self.fill, value))
        return value.format_map(self) if isinstance(value, str) else value

    def __getitem__(self, name):
        return next(self._supplies[name]) if name in self._supplies else getattr(self, name)

    @cached_property
    def first_policy(self):
        return self._home.rows("policy", "history")[0]["policy"]

    @cached_property
    def second_day(self):
        return self._home.rows("log", "--subject", "T-1", "--type", "turn.started")[1]["at"]

    @cached_property
    def commit(self):
        return self._home.rows("log", "--subject", "T-2", "--type", "commits.pushed")[0]["data"]["commits"][0]

    @property
    def head(self):
        return self._home.one("log", "--limit", 1)["position"]

    @property
    def policy(self):
        return self._home.one("policy", "show")["hash"]

    @property
    def number(self):
        return next(self._numbers)

    @property
    def trigger(self):
        return f"inbox:{self.number}"

    @property
    def new_file(self):
        return self._home.folder / f"file-{self.number}"

    @property
    def message_file(self):
        return self._home.lines(message(f"new-{self.number}", "lounge", "dev-1", "It is slow."))

    @property
    def text_file(self):
        return self._home.write("text.md", f"Use at most {self.number} words.")

    @property
    def token(self):
        self._home("token", "create", name := f"token-{self.number}", "--role", "auditor")
        return name

    @property
    def operators_token(self):
        return self._home("token", "create", f"token-{self.number}", "--role", "operator").out.strip()

    @property
    def backup(self):
        self._home("backup", file := self.new_file)
        return file

    @property
    def draft(self):
        return policy(more='mode = "auto"').replace('"timeout"', '"page"')

    @property
    def draft_file(self):
        return self._home.write("draft.toml", self.draft)

    @property
    def stricter(self):
        """It only takes a name away, which needs no second person."""
        self._leavers += 1
        return self._home("policy", "show").out.replace(f'"leaver-{self._leavers}",', "")

    @property
    def stricter_file(self):
        return self._home.write("draft.toml", self.stricter)

    @property
    def proposal(self):
        draft = parse_toml(policy(self.number, more="changes.second_person = true"), Policy, "draft")
        request = ApplyPolicy(policy=draft, origin="file", person=Person("someone else", kind="user"), force=True)
        return control.send(Home(self._home.path), request)["policy"]
