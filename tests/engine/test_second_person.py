"""Which changes of the policy only revoke, and who counts as a second person."""

from itertools import product

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog.events import Identity
from eventlog.places import approvals_at, index_of, may_work_in, settings_at, spending_at
from eventlog.policy import Policy, canonical
from mandated.engine.authority.second_person import only_revokes, same_actor
from mandated.home.toml_files import parse_toml

COMPANY = """
mode = "auto"
changes.second_person = true
rules.slow = { text = "Slow.", keywords = ["slow"] }
rules.typos = { text = "Typos.", trial = true }
rules.links = { text = "Links.", enabled = false }
[sources.gh]
allow = ["alice", "@acme/backend", "team:staff"]
bots = ["renovate"]
teams = { staff = ["bob", "bea"], hired = ["carl", "cleo"] }
approvals.infra = { paths = ["/infra"], by = ["ivy", "team:staff"] }
[sources.gh.places."acme/*"]
allow = ["wes", "team:hired"]
from = ["chat:oc_1"]
rules = ["slow", "typos"]
spending.hired = { who = ["team:hired"], tokens_per_month = 100 }
[sources.gh.places."acme/vault"]
allow = []
mode = "observe"
"""
OLD = canonical(parse_toml(COMPANY, Policy, "test"))
PLACES = ("gh:acme/web", "gh:acme/vault", "gh:other/x", "chat:oc_1", "chat:oc_2")


@pytest.mark.parametrize(
    ("before", "after", "revokes"),
    [
        ('"alice", ', "", True),
        ('"@acme/backend", ', "", True),
        ('bots = ["renovate"]', "", True),
        ('["wes", "team:hired"]', "[]", True),
        ('"bob", ', "", True),
        ('["slow"] }', '["slow"], enabled = false }', True),
        ('rules.links = { text = "Links.", enabled = false }', "", True),
        ('["slow", "typos"]', '["typos"]', True),
        ('"auto"', '"off"', True),
        ('"observe"', '"off"', True),
        ("bots =", 'mode = "observe"\nbots =', True),
        ('"alice"', '"mallory"', False),
        ('"carl", ', "", False),
        ('"ivy", ', "", False),
        ("allow = []", "", False),
        ('rules = ["slow", "typos"]', "", False),
        ('mode = "observe"', "", False),
        ('from = ["chat:oc_1"]', "", False),
        ('"acme/vault"', '"acme/other"', False),
        ("allow = []", 'allow = []\n[sources.gh.places."acme/web"]', False),
        ("bots =", 'mode = "auto"\nbots =', False),
        (", trial = true", "", False),
        (", enabled = false", "", False),
        ('"Slow."', '"Anything.", enabled = false', False),
        ("= 100", "= 101", False),
        ("changes.second_person = true", "", False),
    ],
)
def test_only_these_edits_take_effect_at_once(before, after, revokes):
    assert COMPANY.count(before) == 1
    assert only_revokes(OLD, canonical(parse_toml(COMPANY.replace(before, after), Policy, "test"))) == revokes


def edits_of(table, path=()):
    """Each way to drop a key or an entry, add a name, flip a switch or set a mode, as a path and a new value."""
    if path in ((), ("sources", "gh")) or path[-2:-1] == ("places",):
        yield from (((*path, "mode"), mode) for mode in ("off", "observe", "auto"))
    if path[-2:-1] == ("places",):
        yield from (((*path, key), ()) for key in ("allow", "bots", "rules", "from"))
    if path[-2:-1] == ("rules",):
        yield (*path, "enabled"), False
    for key, value in table.items():
        yield (*path, key), None
        if isinstance(value, dict):
            yield from edits_of(value, (*path, key))
        elif isinstance(value, tuple):
            yield from (((*path, key), tuple(each for each in value if each != gone)) for gone in value)
            yield (*path, key), (*value, "mallory")


def edited(policy, edits):
    """None if the result is no policy."""
    whole = msgspec.to_builtins(policy)
    try:
        for (*tables, key), value in edits:
            table = whole
            for name in tables:
                table = table[name]
            table.pop(key) if value is None else table.update({key: value})
        return canonical(msgspec.convert(whole, Policy))
    except (KeyError, msgspec.ValidationError):
        return None


def grants_and_limits(policy):
    """What the policy allows and what it demands, as the rest of the Engine reads it."""
    grants, limits = set(), {policy.changes.second_person}

    def people(source, entries, list="allow"):
        return index_of(policy, source).people_in(entries, list) | {each for each in entries if each[0] == "@"}

    for place in PLACES:
        here, source = settings_at(policy, place), place.partition(":")[0]
        grants |= {(place, "from", origin) for origin in PLACES if may_work_in(policy, origin, place)}
        if here.source:
            grants |= {
                (place, list, name) for list in ("allow", "bots") for name in people(source, getattr(here, list), list)
            }
            modes = {"off": (), "observe": ("observe",), "auto": ("observe", "auto")}[here.policy.mode]
            grants |= {
                (place, mode, name, rule) for mode, (name, rule) in product(modes, here.policy.enabled_rules.items())
            }
            grants |= {(place, mode) for mode in modes}
            limits.add((place, here.executor, here.source.unlisted_followup))
        for each in approvals_at(policy, place):
            limits.add((place, each.key, each.rule.paths))
            grants |= {(place, each.key, name) for name in people(source, each.rule.by)}
        for each in spending_at(policy, place):
            who = ["everyone"] if each.rule.who is None else people(source, each.rule.who)
            limits |= {(place, each.key, each.rule.tokens_per_month, name) for name in who}
    return grants, limits


def assert_nothing_is_widened(old, new):
    if old and new and only_revokes(old, new):
        (old_grants, old_limits), (new_grants, new_limits) = grants_and_limits(old), grants_and_limits(new)
        assert new_grants <= old_grants
        assert new_limits == old_limits


EDITS = list(edits_of(msgspec.to_builtins(OLD)))


def test_no_single_edit_that_takes_effect_at_once_widens_anything():
    drafts = [draft for edit in EDITS if (draft := edited(OLD, [edit]))]
    for draft in drafts:
        assert_nothing_is_widened(OLD, draft)
        assert_nothing_is_widened(draft, OLD)
    assert 20 < sum(only_revokes(OLD, draft) for draft in drafts) < len(drafts) - 20


@settings(max_examples=300, deadline=None)
@given(*[st.lists(st.sampled_from(EDITS), max_size=size) for size in (5, 3)])
def test_no_change_that_takes_effect_at_once_widens_anything(first, then):
    old, new = edited(OLD, first), edited(OLD, first + then)
    assert_nothing_is_widened(old, new)
    assert_nothing_is_widened(new, old)


def test_no_mix_of_modes_that_takes_effect_at_once_raises_one():
    paths = [("mode",), ("sources", "gh", "mode"), ("sources", "gh", "places", "acme/vault", "mode")]
    plain = edited(OLD, [(paths[0], None), (paths[2], None)])
    policies = [
        edited(plain, [edit for edit in zip(paths, modes, strict=True) if edit[1]])
        for modes in product(("off", "observe", "auto"), *[(None, "off", "observe", "auto")] * 2)
    ]
    for old, new in product(policies, repeat=2):
        assert_nothing_is_widened(old, new)


def user(name, sudo_user=None):
    return Identity(actor=name, kind="user", sudo_user=sudo_user)


def account(name, subject):
    return Identity(actor=name, kind="account", account=f"https://id.example.org#{subject}")


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (user("root", "alice"), user("root", "bob"), False),
        (user("root", "alice"), user("alice"), True),
        (user("root", "alice"), user("mandated", "alice"), True),
        (user("root"), account("root", 1), False),
        (account("mei@example.org", 1), account("may@example.org", 1), True),
        (account("mei@example.org", 1), account("mei@example.org", 2), True),
        (account("mei@example.org", 1), account("ada@example.org", 2), False),
        (Identity(actor="root"), user("root", "alice"), True),
        (Identity(actor="alice"), user("root", "alice"), True),
        (Identity(actor="root"), user("alice"), False),
    ],
)
def test_who_counts_as_the_same_actor(one, other, same):
    assert same_actor(one, other) == same_actor(other, one) == same
