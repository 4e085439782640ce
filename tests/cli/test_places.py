"""Places and teams as an administrator meets them."""

import anyio
import pytest

from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.commands import control
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.state import Person
from mandated.home.config import Config
from mandated.home.drafts import check_policy, draft_warnings, parse_draft
from mandated.home.folder import Home
from mandated.home.toml_files import parse_toml
from sources.inbox.source import Inbox
from sources.port import SourceError
from tests.support.home import INBOX, Mandated, message

GITHUB = '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/web", "tools/*"]\n'
CONFIG = parse_toml(INBOX + GITHUB, Config, "test")
POLICY = """
rules.typos = { text = "A typo.", keywords = ["typo"] }
rules.slow = { text = "Slow.", keywords = ["slow"] }
[sources.inbox]
allow = ["alice"]
mode = "auto"
teams.contractors = ["carl"]
approvals.infra = { paths = ["/infra"], by = ["alice"] }
places."web-*" = { allow = ["team:contractors"], rules = ["typos"] }
"""


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('allow = ["team:contractor"]', "allow: unknown team `team:contractor`; did you mean `team:contractors`?"),
        ('spending.x = { who = ["team:x"], tokens_per_month = 1 }', "spending.x.who: unknown team `team:x`"),
        ('allow = ["@acme/web"]', "allow: unknown team `@acme/web`, since inbox is not a forge"),
        ('rules = ["typo"]', "rules: unknown rule `typo`; did you mean `typos`?"),
        ('executor = "defualt"', "executor: unknown executor `defualt`; did you mean `default`?"),
        ('from = ["hg:acme/web"]', "from: `hg:acme/web` must be written as SOURCE:PLACE"),
        ('from = ["gh:*/web"]', "from: the pattern `gh:*/web` may have a `*` only at its end; did you mean `gh:*`?"),
        ('approvals.a = { paths = ["./infra"], by = [] }', "did you mean `/infra`?"),
        ('approvals.a = { paths = ["[a-z"], by = [] }', "approvals.a.paths: the pattern `[a-z` has a `[`"),
        ('approvals.a = { paths = ["[z-a]"], by = [] }', "`[z-a]` is not a valid"),
        ('approvals.a = { paths = ["!docs"], by = [] }', "only makes exceptions, so nothing is guarded"),
        ('[sources.inbox.places."a*b"]', 'sources.inbox.places."a*b": the pattern'),
        ("[sources.inbox.places.API]", "`api` and `API` are the same name"),
    ],
)
def test_a_name_that_does_not_exist_is_refused_with_its_key_and_the_nearest(line, complaint):
    with pytest.raises(BadInput) as refusal:
        parse_draft(f"{POLICY}[sources.inbox.places.api]\n{line}", CONFIG, "policy.toml")
    assert complaint in str(refusal.value)


def test_doctor_names_the_tables_that_match_no_place_that_is_listened_to():
    tables = ("Acme/Web", "acme/*", "tools/ci", "to*", "acme/wbe", "other/*")
    policy = parse_draft("".join(f'[sources.gh.places."{name}"]\n' for name in tables), CONFIG, "test")
    found = [each.message for each in check_policy(policy, CONFIG, "policy") if "matches no place" in each.message]
    assert [message.split('"')[1] for message in found] == ["acme/wbe", "other/*"]
    assert "did you mean `acme/web`?" in found[0]


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ('places."inbox:vault".allow = []', "a table's name leaves out the Source; did you mean `vault`?"),
        ("spending.all = { who = [], tokens_per_month = 1 }", "spending.all limits nobody"),
        ("spending.all.tokens_per_month = 1", "without [executors.node.model], the spending limits"),
        (
            'approvals.docs = { paths = ["/docs"], by = [] }',
            "approvals.docs: its `by` has no person",
        ),
    ],
)
def test_a_draft_gets_a_warning_for_a_restriction_that_cannot_work(line, warning):
    config = parse_toml(INBOX + '[executors.node]\nkind = "command"\ncommand = ["agent"]', Config, "test")
    assert warning in "".join(draft_warnings(parse_draft(POLICY + line, config, "policy.toml"), config))


def test_an_administrator_ingests_explains_tests_and_reports_by_place(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX, POLICY)
    lines = [message(1, 1, "carl", "A typo.", place="Web-Shop"), message(2, 1, "alice", "Hi.", place="api")]
    done = mandated("run", mandated.lines(*lines, message(3, 3, "alice", "It is slow.")), status=1)
    assert "line 2: inbox:1 is in the place `Web-Shop`" in done.err
    assert [(row["place"], row["table"]) for row in mandated.rows("decisions")] == [
        ("inbox:Web-Shop", "web-*"),
        (None, None),
    ]
    [figures] = mandated.one("report", "--place", "inbox:web-shop")["policies"]
    assert (figures["messages"], figures["mode"], [each["rule"] for each in figures["rules"]]) == (1, "auto", ["typos"])

    found = mandated.one("policy", "explain", "inbox:web-shop", "Carl")
    assert found["settings"]["allow"] == {"value": ["team:contractors"], "from": 'sources.inbox.places."web-*".allow'}
    assert found["settings"]["mode"] == {"value": "auto", "from": "sources.inbox.mode"}
    assert (found["person"]["through"], found["person"]["may_start_work"]) == ("team:contractors", True)
    printed = mandated("policy", "explain", "inbox:web-shop", "alice").out
    assert "alice may not start work" in printed
    assert "alice may approve other people's changes under sources.inbox.approvals.infra" in printed
    assert "did you mean `inbox`?" in mandated("policy", "explain", "inbx:web", status=1).err

    case = '[case.{0}]\nplace = "{0}"\nsender = "carl"\ntext = "A typo."\nexpect = "{1}"\n'
    cases = mandated.write("cases.toml", case.format("web-shop", "accept") + case.format("api", "ignore"))
    mandated("policy", "test", cases, "--policy", tmp_path / "draft.toml")


def test_the_service_reads_a_team_before_it_judges_and_a_restore_keeps_what_it_read(tmp_path, monkeypatch):
    members = {"7": "bob"}

    async def team_members(self, team):
        await anyio.sleep(0.05)
        if not members:
            raise SourceError(f"no team {team}")
        return members

    # The inbox stands in for a forge, so the policy goes past the check that refuses its team.
    monkeypatch.setattr(Inbox, "team_members", team_members)
    mandated = Mandated(tmp_path, policy=None)
    home, policy = Home(mandated.path), parse_toml('sources.inbox.allow = ["@acme/backend"]', Policy, "test")
    control.send(home, ApplyPolicy(policy=policy, origin="file", person=Person("mei")))
    home.close()
    mandated.run(message(1, 1, "bob", "@agent do it", sender_id=7))
    assert mandated.ticket()["mandate"]["team"] == "@acme/backend"
    mandated("backup", tmp_path / "backup.db")

    members = {"8": "dana"}
    mandated.run()
    members = {}
    mandated.run()
    mandated("restore", tmp_path / "backup.db")
    assert "no team acme/backend" in mandated("status", status=1).out
    assert mandated.one("policy", "explain", "inbox")["teams"][0]["members"] == ["dana"]
    mandated("verify", "--decisions")


def test_the_routers_prompt_for_a_place_has_only_its_rules(tmp_path):
    mandated = Mandated(tmp_path, policy=POLICY)

    prompt = mandated("prompt", "render", "router", "--place", "inbox:Web-Shop").out

    assert ("A typo." in prompt, "Slow." in prompt) == (True, False)
    assert "Slow." in mandated("prompt", "render", "router").out
    assert "did you mean `inbox`?" in mandated("prompt", "render", "router", "--place", "inbx:a", status=1).err


def test_explain_takes_a_place_without_its_source_if_only_one_is_meant(tmp_path):
    config = '[sources.inbox]\nkind = "inbox"\n[sources.desk]\nkind = "inbox"\n'
    config += '[sources.gh]\nkind = "github"\nbot = "agent"\nrepositories = ["acme/*"]\n'
    mandated = Mandated(tmp_path, config, '[sources.desk.places.shop]\nallow = ["alice"]\n')

    assert mandated.one("policy", "explain", "acme/web")["place"] == "gh:acme/web"
    assert mandated.one("policy", "explain", "shop")["place"] == "desk:shop"
    assert "`inbox:blog` or `desk:blog`" in mandated("policy", "explain", "blog", status=1).err
