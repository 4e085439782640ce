from hashlib import sha256

import pytest

from eventlog.policy import Policy, canonical, policy_hash
from mandated.home.toml_files import parse_toml
from mandated.queries.policies import as_toml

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
