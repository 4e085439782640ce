import re
from typing import get_args

import msgspec
import pytest

from eventlog.calls import Call
from eventlog.policy import Policy, Rule
from eventlog.untrusted import BadInput
from mandated.assessment.answers import read_answer
from mandated.assessment.prompts import BUILT_IN, Prompts, check, default_text, digest, normalized

SLOW = Rule(text="A page is slow.", process="Benchmark first.")
POLICY = Policy(
    mode="auto",
    rules={
        "slow": SLOW,
        "docs": Rule(text="The manual is wrong.", process="Build the manual."),
        "old": Rule(text="Anything at all.", enabled=False),
    },
)
SKILL = {"skills/identities": (4, "# Who is who\n\nalice is 爱丽丝.\n")}


def executor(prompts, policy=POLICY, **changes):
    ticket = {"ticket": "T-1", "strength": "inferred", "rules": {"slow": SLOW}, "has_repository": True, "tools": "mcp"}
    return prompts.executor(policy, "abc", **ticket | changes)


def headings(prompt):
    return re.findall(r"^# (.*)", prompt, re.MULTILINE)


def test_sections_come_in_a_fixed_order():
    opening = ["How this service works", "Your role", "Communication", "Ticket scope", "Delivery requirements"]
    opening += ["Subscriptions and replies"]
    ending = ["Handover", "Environment", "Policy"]

    assert headings(Prompts({}).router(POLICY, "abc")) == [*opening, "Dispatch notes", "Admission notes", *ending]
    assert headings(executor(Prompts({}))) == [*opening, "Work notes", *ending, "The limits of this Ticket"]
    assert headings(executor(Prompts({}), strength="explicit", rules={})) == [*opening, "Work notes", *ending]


def test_a_change_of_rules_leaves_all_before_the_policy_section_alone():
    prompts, other = Prompts(SKILL), Policy(mode="observe", rules={"slow": Rule(text="Something else.")})

    for before, after in [
        (prompts.router(POLICY, "abc"), prompts.router(other, "def")),
        (executor(prompts), executor(prompts, other)),
    ]:
        prefix, heading, _ = before.partition("\n# Policy\n")
        assert after.startswith(prefix + heading)
        assert after != before


def test_the_router_reads_enabled_rules_but_no_process_and_no_agents_file():
    prompt = Prompts({}).router(POLICY, "abc")

    assert prompt.endswith("- `docs`: The manual is wrong.\n- `slow`: A page is slow.\n")
    assert "Version: abc\nMode: auto" in prompt
    assert "Benchmark first." not in prompt
    assert "AGENTS.md" not in prompt


def test_an_executor_reads_the_process_of_its_own_rules_only():
    prompt = executor(Prompts({}))

    assert "Required process: Benchmark first." in prompt
    assert "manual" not in prompt
    assert "AGENTS.md" in prompt
    assert "AGENTS.md" not in executor(Prompts({}), has_repository=False)


def test_a_widened_rule_does_not_widen_the_limits_of_a_ticket():
    prompt = executor(Prompts({}), Policy(rules={"slow": Rule(text="Anything is imperfect.")}))

    policy_section, limits = prompt.split("# The limits of this Ticket")
    assert "Anything is imperfect." in policy_section
    assert "Anything is imperfect." not in limits
    assert "A page is slow." in limits


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_override_replaces_its_default_and_is_named_by_its_revision(name):
    prompts = Prompts({name: (3, "OURS {version} {mode} {rules}")})

    both = prompts.router(POLICY, "abc") + executor(prompts)

    assert "OURS" in both
    assert default_text(name).splitlines()[2] not in both
    assert prompts.revisions[name] == "3"
    assert Prompts({}).revisions[name] == f"default:{digest(default_text(name))}"


def test_braces_are_text_everywhere_but_in_the_policy_template():
    policy = Policy(rules={"odd": Rule(text="Mentions {mode} or {x}.")})

    prompt = Prompts({"team/delivery": (1, "Tag v{version}.")}).router(policy, "abc")

    assert "Mentions {mode} or {x}." in prompt
    assert "Tag v{version}." in prompt


def test_skills_are_listed_for_those_who_can_load_them_and_given_whole_to_a_command():
    prompts = Prompts(SKILL)

    for prompt in (prompts.router(POLICY, "abc"), executor(prompts)):
        assert "- `identities`: Who is who" in prompt
        assert "爱丽丝" not in prompt
    assert "alice is 爱丽丝." in executor(prompts, tools="stdout")
    assert prompts.skill("identities") == SKILL["skills/identities"][1]
    assert prompts.skill("runtime/shared") is None


def test_a_command_is_told_every_call_with_valid_examples_and_can_echo_its_prompt_safely():
    prompt = executor(Prompts({}), tools="stdout")

    examples = [msgspec.json.decode(example, type=Call) for example in re.findall(r"`(\{.*?\})`", prompt)]
    assert [example.status for example in examples] == ["blocked", "ready"]
    assert all(f"- `{call.__struct_config__.tag}` (" in prompt for call in get_args(Call))
    assert not [line for line in prompt.splitlines() if line.lstrip().startswith("{")]


def test_the_routers_example_is_a_valid_answer():
    example = re.search(r'\{"routes".*\[\]\}', Prompts({}).router(POLICY, "abc"), re.DOTALL)[0]

    assert [route.action for route in read_answer(example, {"KEY"}).routes] == ["attach", "accept"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_default_that_went_through_an_editor_is_still_the_default(name):
    edited = default_text(name).replace("\n", "\r\n") + "\r\n"

    check(name, edited)
    assert normalized(edited) == default_text(name)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("runtime/workers", "x", "did you mean runtime/worker"),
        ("fixed/router-role", "x", "there is no prompt text"),
        ("skills/../x", "x", "a skill's name"),
        ("skills/x", " \n", "is empty"),
        ("skills/x", "x" * 32_001, "the limit is 32,000"),
        ("skills/x", "a\0b", "NUL"),
        ("runtime/policy", "{version} {rules}", "must contain {mode}"),
        ("runtime/policy", "{version} {mode} {rules} {rule}", "no placeholder {rule}"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_text_is_refused_with_its_cause(name, text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        check(name, text)
