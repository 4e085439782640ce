import sqlite3
from contextlib import closing

import pytest

from tests.fakes.router_model import Response, RouterModel
from tests.support.home import INBOX, POLICY, Mandated, command_executor

GITHUB = '[sources.gh]\nkind = "github"\nbot = "Agent"\nrepositories = ["acme/shop"]\n'
RULE = '[rules.slow]\ntext = "A slow page."\nkeywords = ["slow"]\n'
ALICE = '[sources.gh]\nallow = ["alice"]\n'


def findings(mandated, level):
    rows = mandated.rows("doctor", status=None)
    return "\n".join(f"{row['subject']}: {row['message']}" for row in rows if row["level"] == level)


def test_a_sound_home_passes_and_is_left_as_it_was(tmp_path, database):
    mandated = Mandated(tmp_path, database + INBOX + command_executor("", tmp_path))
    (mandated.path / "policy.toml").write_text(POLICY)
    log = mandated.rows("log")
    assert mandated("doctor").out.endswith("\n1 warning.\n")
    assert findings(mandated, "warning").startswith("sandbox: none")
    assert mandated.rows("log") == log


def test_a_broken_configuration_hides_no_other_fault(tmp_path):
    mandated = Mandated(tmp_path)
    mandated.configure('[sources.inbox]\nkind = "inbox"\ntokn_env = "X"\n')
    mandated.path.chmod(0o755)
    out = mandated("doctor", status=1).out
    assert "did you mean `token_env`" in out
    assert "chmod 700" in out


def test_without_a_home_it_says_to_make_one(tmp_path):
    mandated = Mandated(tmp_path)
    mandated.path = tmp_path / "nowhere"
    assert "mandated init" in mandated("doctor", status=1).out


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("DROP TRIGGER events_no_update; UPDATE events SET at = 'then'", "damaged at position 1"),
        ("DROP TABLE replies", "mandated rebuild"),
        ("UPDATE alembic_version SET version_num = '9999'", "newer release"),
    ],
)
def test_a_fault_of_the_log_is_named_once_and_the_sources_are_still_asked(tmp_path, damage, words):
    mandated = Mandated(tmp_path, INBOX + 'token_env = "UNSET_TOKEN"\n')
    with closing(sqlite3.connect(mandated.path / "mandated.db")) as database:
        database.executescript(damage)
    of_log, of_source = findings(mandated, "problem").splitlines()
    assert words in of_log
    assert "UNSET_TOKEN" in of_source


@pytest.mark.parametrize(
    ("listen", "policy", "level", "words"),
    [
        ('["issues"]', RULE + ALICE, "ok", "traffic from gh (issues)"),
        ("[]", RULE + ALICE, "warning", "(slow) can get no traffic"),
        ('["ci"]', RULE + ALICE, "warning", "can get no traffic"),
        ('["issues"]', RULE + "[sources.gh]", "warning", "can get no traffic"),
        ('["issues"]', RULE + ALICE + 'admission.issues.listed_unaddressed = "ignore"', "warning", "no traffic"),
        ("[]", RULE + ALICE + 'admission.issues.unlisted_addressed = "inferred"', "ok", "traffic from gh (issues)"),
        ("[]", ALICE + 'admission.ci.unlisted_unaddressed = "inferred"', "warning", "but receives none"),
        ('["issues"]', 'mode = "off"\n' + RULE + ALICE, "warning", 'the mode is "off"'),
        ('["issues"]', '[rules.vague]\ntext = "Anything."\n' + ALICE, "problem", "vague needs a model"),
        ("[]", '[sources.gh]\nallow = ["@agent"]', "problem", "the bot itself"),
        ("[]", '[sources.hg]\nallow = ["alice"]', "warning", "nothing from gh is admitted"),
        ("[]", '[sources.hg]\nallow = ["alice"]', "warning", "did you mean `gh`"),
    ],
)
def test_the_policy_is_held_against_the_configuration(tmp_path, listen, policy, level, words):
    mandated = Mandated(tmp_path, f"{GITHUB}listen = {listen}\n", policy)
    (mandated.path / "policy.toml").unlink()
    assert words in findings(mandated, level)


def test_a_policy_file_that_is_not_in_force_or_cannot_be_read_is_named(tmp_path):
    mandated = Mandated(tmp_path, policy=None)
    assert "none is in force" in findings(mandated, "warning")
    mandated.apply(POLICY)
    assert "not the policy in force" in findings(mandated, "warning")
    (mandated.path / "policy.toml").write_text('mode = "atuo"')
    assert "did you mean `auto`" in findings(mandated, "problem")


def test_the_model_is_called_and_its_key_is_never_shown(tmp_path):
    key = "sk-a-key-that-must-stay-secret"
    with RouterModel(Response(401, f"Wrong key: {key}".encode())) as model:
        table = f'[model]\nbase_url = "{model.url}"\nname = "small"\napi_key_env = "KEY"\n'
        problems = findings(Mandated(tmp_path, INBOX + table, env={"KEY": key}), "problem")
    assert "401" in problems
    assert key not in problems
