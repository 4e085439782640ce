from hashlib import sha256
from itertools import combinations

import pytest

from eventlog.policy import Policy, canonical, policy_hash
from mandated.home.toml_files import parse_toml
from mandated.queries.policies import as_toml, differences

BASE = """
rules.slow = { text = "Slow.", keywords = ["slow", "lag"] }
sources.gh = { allow = ["alice", "carol"], bots = ["renovate"] }
"""


def version(text):
    return policy_hash(parse_toml(text, Policy, "test"))


def test_order_case_repeats_and_spelled_out_defaults_do_not_change_the_version():
    respelled = """
    mode = "observe"  # the default
    [sources.gh]
    bots = ["Renovate[bot]"]
    allow = ["CAROL", "@alice", "alice"]
    unlisted_followup = "inferred"
    admission.issues.unlisted_addressed = "ignore"
    [rules.slow]
    keywords = ["LAG", "slow"]
    enabled = true
    text = "Slow."
    """
    assert version(respelled) == version(BASE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Slow.", "slow."),
        ('"carol"', '"dave"'),
        ('"lag"] }', '"lag"], trial = true }'),
        ("rules.slow", 'mode = "auto"\nrules.slow'),
        ('["renovate"]', '["renovate"], admission.ci.unlisted_unaddressed = "inferred"'),
        ("sources.gh", "sources.inbox = {}\nsources.gh"),
    ],
)
def test_any_change_of_meaning_is_another_version(old, new):
    assert version(BASE.replace(old, new)) != version(BASE)


def test_the_hash_is_that_of_the_sorted_json_without_defaults():
    spelled = b'{"rules":{"slow":{"keywords":["lag","slow"],"text":"Slow."}},'
    spelled += b'"sources":{"gh":{"allow":["alice","carol"],"bots":["renovate"]}}}'
    assert version(BASE) == sha256(spelled).hexdigest()


def test_a_policy_printed_as_a_file_is_the_same_version():
    awkward = BASE + r'rules."登录 \"x\"" = { text = "a\nb\u0000\u007f", enabled = false }' + "\n"
    awkward += 'sources.chat.admission.groups.listed_unaddressed = "ignore"'
    assert version(as_toml(canonical(parse_toml(awkward, Policy, "test")))) == version(awkward)


def test_a_forge_team_is_another_version_than_the_plain_name_that_0_1_stored():
    stored = b'{"sources":{"gh":{"allow":["acme/backend","team:red"]}}}'
    assert version('sources.gh.allow = ["acme/backend", "team:red"]') == sha256(stored).hexdigest()
    team = version('sources.gh.allow = ["@acme/backend", "team:red"]')
    assert team == version('sources.gh.allow = ["@Acme/Backend", "Team:Red"]') != sha256(stored).hexdigest()


def test_spelling_does_not_change_the_version_of_a_policy_with_places():
    plain = 'sources.gh.teams.red = ["ann", "bo"]\nsources.gh.places."acme/web".from = ["chat:a", "chat:b"]'
    respelled = """
    changes.second_person = false
    sources.gh.places."Acme/Web" = { from = ["chat:B", "chat:a"], approvals = {} }
    sources.gh.teams.Red = ["@Bo", "ann"]
    """
    assert version(respelled) == version(plain)


def test_an_empty_key_of_a_place_differs_from_a_missing_one_in_the_hash_the_file_and_the_diff():
    tables = ["", "places.x = {}", *(f"places.x.{key}" for key in ("allow = []", "rules = []", "admission = {}"))]
    policies = [canonical(parse_toml(f"[sources.gh]\n{table}", Policy, "test")) for table in tables]
    assert len({version(as_toml(policy)) for policy in policies}) == len(tables)
    assert all(differences(one, other) for one, other in combinations(policies, 2))
