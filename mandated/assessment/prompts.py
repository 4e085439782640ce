"""The system prompts of the router and the Executor: built-in texts, the team's revisions, and their fixed order."""

import inspect
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Final, Literal, get_args

from eventlog.calls import Call
from eventlog.policy import Policy, Rule
from eventlog.untrusted import BadInput
from eventlog.vocabulary import Strength

SHARED: Final = "runtime/shared"
ORCHESTRATOR: Final = "runtime/orchestrator"
WORKER: Final = "runtime/worker"
POLICY: Final = "runtime/policy"
TEAM: Final = {
    "team/communication": "Communication",
    "team/ticket-scope": "Ticket scope",
    "team/delivery": "Delivery requirements",
}
BUILT_IN: Final[tuple[str, ...]] = (SHARED, ORCHESTRATOR, WORKER, POLICY, *TEAM)
SKILLS: Final = "skills/"
MAX_CHARACTERS: Final = 32_000

_TEXTS: Final = files(__package__) / "texts"
_SKILL_NAME: Final = re.compile(r"skills/[a-z0-9][a-z0-9_-]{0,63}")
_PLACEHOLDER: Final = re.compile(r"\{(\w+)\}")
_POLICY_PLACEHOLDERS: Final = ("version", "mode", "rules")


def default_text(name: str) -> str | None:
    """The text that this release ships under a name. A skill has none."""
    return _shipped(name) if name in BUILT_IN else None


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def default_digest(name: str) -> str | None:
    return digest(_shipped(name)) if name in BUILT_IN else None


def override(name: str, text: str | None) -> str | None:
    """The text to save under this name, or None if the default is to be used. Raises BadInput."""
    check_name(name)
    if text is not None:
        check(name, text := normalized(text))
    return None if text == default_text(name) else text


def normalized(text: str) -> str:
    """The form in which a text is saved and compared, whatever line ends an editor or a browser gave it."""
    return text.replace("\r\n", "\n").strip() + "\n"


def check_name(name: str) -> None:
    if name in BUILT_IN or _SKILL_NAME.fullmatch(name):
        return
    if name.startswith(SKILLS):
        raise BadInput("a skill's name is up to 64 lower-case letters, digits, - and _, as in skills/identities")
    nearest = get_close_matches(name, BUILT_IN, n=1)
    advice = f"did you mean {nearest[0]}?" if nearest else f"the names are {', '.join(BUILT_IN)} and skills/NAME"
    raise BadInput(f"there is no prompt text {name!r}; {advice}")


def check(name: str, text: str) -> None:
    """Raise BadInput unless the text may be saved under this name."""
    check_name(name)
    if not text.strip():
        raise BadInput(f"the text for {name} is empty; to remove a saved text, reset it")
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"the text for {name} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
    if "\0" in text:
        raise BadInput(f"the text for {name} holds a NUL character; save it as UTF-8")
    if name == POLICY:
        used = _PLACEHOLDER.findall(text)
        if unknown := [word for word in used if word not in _POLICY_PLACEHOLDERS]:
            raise BadInput(f"{name} has no placeholder {{{unknown[0]}}}; it has {{version}}, {{mode}} and {{rules}}")
        if missing := [f"{{{word}}}" for word in _POLICY_PLACEHOLDERS if word not in used]:
            raise BadInput(f"{name} must contain {' and '.join(missing)}")


class Prompts:
    """The texts in force at one moment. `saved` has the revision and text of each override and skill."""

    def __init__(self, saved: Mapping[str, tuple[int, str]]) -> None:
        self._numbers = {name: str(number) for name, (number, _) in sorted(saved.items())}
        self._texts = {name: text for name, (_, text) in sorted(saved.items())}
        self._skills = {
            name.removeprefix(SKILLS): text for name, text in self._texts.items() if name.startswith(SKILLS)
        }

    @property
    def revisions(self) -> dict[str, str]:
        """For each text, its revision's number or `default:` and a digest. `fixed` stands for all fixed sections."""
        defaults = {name: f"default:{digest(_shipped(name))}" for name in BUILT_IN}
        return {**defaults, **self._numbers, "fixed": f"default:{_fixed_digest()}"}

    def router_revisions(self, loaded: list[str]) -> dict[str, str]:
        """The revisions of the texts that a router has read, if it loaded these skills."""
        unread = {WORKER, *(SKILLS + name for name in self._skills if name not in loaded)}
        return {name: revision for name, revision in self.revisions.items() if name not in unread}

    def skill(self, name: str) -> str | None:
        return self._skills.get(name.removeprefix(SKILLS))

    def router(self, policy: Policy, policy_hash: str) -> str:
        return _joined(
            *self._opening("router"),
            self._text(ORCHESTRATOR),
            _fixed("router-admission"),
            _fixed("router-handover"),
            _fixed("router-environment"),
            self._skill_list('answer with no routes and its name in "load_skills", and you are asked again'),
            self._policy(policy, policy_hash, _rule_list(policy.enabled_rules) or "No rule is enabled."),
        )

    def executor(
        self,
        policy: Policy,
        policy_hash: str,
        *,
        ticket: str,
        strength: Strength,
        rules: Mapping[str, Rule],
        has_repository: bool,
        tools: Literal["stdout", "mcp"],
    ) -> str:
        """`policy` is the one in force, and `rules` are the Mandate's, as they read when it was issued.

        No other rule is shown, since it could only suggest work that this Ticket may not do.
        """
        still_enabled = {name: rule for name, rule in policy.enabled_rules.items() if name in rules}
        return _joined(
            *self._opening("executor"),
            self._text(WORKER),
            _fixed("executor-handover"),
            _fixed("executor-repository" if has_repository else "executor-no-repository"),
            _fixed("executor-mcp") if tools == "mcp" else _filled(_fixed("executor-stdout"), calls=_call_list()),
            self._skill_list("call the `skill` tool with its name") if tools == "mcp" else self._skills_in_full(),
            f"You are working on Ticket {ticket}.",
            self._policy(policy, policy_hash, _rule_list(still_enabled) or "No enabled rule concerns this Ticket."),
            _confinement(rules) if strength == "inferred" else "",
        )

    def _text(self, name: str) -> str:
        return self._texts[name] if name in self._texts else _shipped(name)

    def _opening(self, role: Literal["router", "executor"]) -> list[str]:
        team = [f"# {heading}\n\n{self._text(name)}" for name, heading in TEAM.items()]
        return [self._text(SHARED), _fixed(f"{role}-role"), *team, _fixed("subscriptions")]

    def _policy(self, policy: Policy, policy_hash: str, rules: str) -> str:
        return _filled(self._text(POLICY), version=policy_hash, mode=policy.mode, rules=rules)

    def _skill_list(self, how_to_load: str) -> str:
        lines = [f"- `{name}`: {text.strip().splitlines()[0].lstrip('# ')}" for name, text in self._skills.items()]
        introduction = f"## Skills\n\nThe team wrote these for particular occasions. To read one, {how_to_load}.\n"
        return "\n".join([introduction, *lines]) if lines else ""

    def _skills_in_full(self) -> str:
        # Standard input is closed after the briefing, so a command has no way to ask for a skill.
        return _joined(*(f"## The team's skill `{name}`\n\n{text}" for name, text in self._skills.items()))


@cache
def _shipped(name: str) -> str:
    return _TEXTS.joinpath(f"{name}.md").read_text("utf-8")


def _fixed(section: str) -> str:
    return _shipped(f"fixed/{section}")


@cache
def _fixed_digest() -> str:
    sections = sorted(file.name.removesuffix(".md") for file in (_TEXTS / "fixed").iterdir())
    return digest("".join(map(_fixed, sections)))


def _joined(*sections: str) -> str:
    return "\n\n".join(section.strip() for section in sections if section.strip()) + "\n"


def _filled(template: str, **values: str) -> str:
    # One pass, so that braces in a rule stay text.
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)


def _item(head: str, text: str) -> str:
    return f"- {head}: " + text.strip().replace("\n", "\n  ")


def _rule_list(rules: Mapping[str, Rule]) -> str:
    return "\n".join(_item(f"`{name}`", rule.text) for name, rule in sorted(rules.items()))


def _confinement(rules: Mapping[str, Rule]) -> str:
    items = [
        _item(f"`{name}`", f"{rule.text.strip()}\nRequired process: {rule.process}" if rule.process else rule.text)
        for name, rule in sorted(rules.items())
    ]
    return _filled(_fixed("executor-confinement"), rules="\n".join(items))


def _call_list() -> str:
    return "\n".join(
        _item(
            f"`{call.__struct_config__.tag}` ({', '.join(call.__struct_fields__)})",
            inspect.cleandoc(call.__doc__).replace("\n\n", "\n"),
        )
        for call in get_args(Call)
    )
