"""Every key of the policy, even one that is added later, is shown everywhere without code of its own."""

import re
import tomllib
from itertools import count

import httpx
import msgspec
from msgspec.structs import replace

from eventlog import events
from eventlog.policy import Policy, SourcePolicy
from mandated.audit.why.advice import would_admit
from mandated.commands import control
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.authority import gate
from mandated.engine.authority.versions import AUTHORITY_RULES
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.queries.policies import as_toml, changed_entries, differences, policy_json
from mandated.queries.policy_files import overwritten_changes
from tests.support.home import Mandated
from tests.support.samples import filled


class LaterPolicy(Policy, frozen=True):
    open_to_all: bool = False


def leaves(table, path=()):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield ".".join((*path, key)), value


def with_known_names(policy):
    """`apply` refuses a rule, executor or Source that does not exist."""
    [(name, source)], known = policy.sources.items(), {"rules": tuple(policy.rules), "executor": "default"}
    places = {place: replace(table, from_=(f"{name}:x",), **known) for place, table in source.places.items()}
    return replace(policy, sources={name: replace(source, places=places, **known)})


def test_every_key_survives_show_and_apply_and_is_in_the_json_the_diff_and_the_panel(tmp_path):
    numbers = count(100)
    policy = with_known_names(filled(Policy, lambda: f"word{next(numbers)}"))
    [source], expected = policy.sources, msgspec.json.decode(msgspec.json.encode(policy))
    home = Mandated(tmp_path, f'[sources.{source}]\nkind = "inbox"\n', policy=as_toml(policy))
    shown, as_json = home("policy", "show").out, home.one("policy", "show")

    assert tomllib.loads(shown) == expected
    assert re.fullmatch(r"# Version \w{64}\n.*\n# End of the policy\.\n", shown, re.DOTALL)
    assert as_json == {"hash": as_json["hash"]} | expected
    assert not home.one("policy", "apply", home.write("shown.toml", shown))["changed"]
    changes = home.one("policy", "diff", home.write("bare.toml", 'mode = "observe"'))["changes"]
    assert {change["key"]: change["from"] for change in changes} == dict(leaves(expected))

    bearer = {"authorization": f"Bearer {home('token', 'create', 'mei', '--role', 'auditor').out.strip()}"}
    with home.serving() as served:
        page = httpx.get(f"{served.url}/policy", headers=bearer, trust_env=False).text
        [table], paths = policy.sources[source].places, ("/api/policy/explain", "/policy/explain")
        asked = {"params": {"place": f"{source}:{table}", "name": "<b>mei"}, "headers": bearer, "trust_env": False}
        answer, explanation = (httpx.get(served.url + path, **asked).raise_for_status() for path in paths)
    assert answer.json() == home.one("policy", "explain", *asked["params"].values())
    assert f"sources.{source}.places.{table}.allow" in explanation.text
    assert "&lt;b&gt;mei is not on" in explanation.text
    in_force = page[page.index('<div id="policy"') : page.index("<h2>History")].lower()
    for key, value in leaves(expected):
        name = key.rpartition(".")[2]
        if name != "trial":  # A disabled rule is marked only as that.
            words = name.replace("_", " ").replace("enabled", "disabled") if isinstance(value, bool) else value
            assert str(words[0] if isinstance(words, list) else words) in in_force, key


def test_a_stale_file_cannot_undo_any_key_that_the_panel_changed(tmp_path):
    policy, stale = filled(Policy), 'mode = "observe"'
    home = Mandated(tmp_path, '[sources.x]\nkind = "inbox"\n', policy=stale)
    control.send(Home(home.path), ApplyPolicy(policy=policy, origin="panel", person=Person("mei")))
    place = Home(home.path)
    with place.snapshot() as state:
        protected = overwritten_changes(state, Policy(), stale)
    place.close()
    assert {each.split()[-1] for each in protected} == {key for key, _ in leaves(msgspec.to_builtins(policy))}


def test_a_key_that_is_added_later_is_in_the_toml_the_json_and_the_diff():
    later = LaterPolicy(open_to_all=True)
    assert msgspec.toml.decode(as_toml(later), type=LaterPolicy) == later
    assert policy_json(None, later)["open_to_all"] is True
    assert differences(LaterPolicy(), later) == [{"key": "open_to_all", "from": False, "to": True}]


def test_why_advises_a_key_that_is_added_later_once_the_gate_reads_it(monkeypatch):
    def later_gate(inputs, policy):
        return gate.gate(replace(inputs, listed=inputs.listed or policy.open_to_all), policy)

    monkeypatch.setitem(AUTHORITY_RULES, gate.VERSION, AUTHORITY_RULES[gate.VERSION]._replace(gate=later_gate))
    policy = LaterPolicy(sources={"inbox": SourcePolicy()})
    inputs = events.GateInputs(source="inbox", scope="messages", sender_kind="person", addressed=True)
    decision = events.DecisionMade(
        trigger="inbox:1",
        decision="D-1",
        outcome="ignore",
        reason="not_admitted",
        inputs=inputs,
        gate=later_gate(inputs, policy),
    )
    advice = would_admit(decision, filled(events.TriggerReceived), policy, policy)
    assert "open_to_all = true" in [each.toml for each in advice]


def test_an_edit_cannot_hide_that_an_approvals_patterns_were_reordered():
    change = {"key": "sources.gh.approvals.infra.paths", "from": ("!a", "*"), "to": ("*", "!a", "b")}
    assert changed_entries(change) == []
    assert changed_entries(change | {"key": "sources.gh.allow"}) == [("+", "b")]
