"""The configuration and the policy file that a new home starts with."""

import json
import platform
import re
import shutil
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Final, Literal

import msgspec

from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.home import opencode
from mandated.home.config import Config
from mandated.home.toml_files import parse_toml
from mandated.queries.policies import toml_value

EXAMPLE_MODEL_URL: Final = "https://models.example.com/v1"
"""No real provider is the default, or one provider's key could be sent to another."""

_REPOSITORY: Final = re.compile(r"(?:(?:https://)?github\.com/|git@github\.com:)?([\w-]+/(?:\*|[\w.-]+?))(?:\.git)?/?")
_OPENCODE_PREFIX: Final = Path("/opt/opencode")


class Choices(msgspec.Struct, frozen=True, kw_only=True):
    github: str | None = None
    bot: str | None = None
    api_url: str | None = None
    allow: tuple[str, ...] = ()
    agent: Literal["opencode"] | None = None
    model_url: str | None = None
    model: str | None = None
    context_tokens: int | None = None
    output_tokens: int | None = None


class FirstFiles(msgspec.Struct, frozen=True):
    config: str
    policy: str
    to_do: list[str]
    """What was guessed or is still missing."""


def first_files(choices: Choices) -> FirstFiles:
    """Raises BadInput if the choices would make files that cannot be read."""
    to_do: list[str] = []
    allow = [name.strip() for names in choices.allow for name in names.split(",")]
    if choices.github is None:
        source, policy = _filled("inbox-source"), _filled("inbox-policy", allow=toml_value(allow))
        if not allow:
            to_do.append("Put your name on the allow list in policy.toml.")
    else:
        source, policy = _github(choices, allow, to_do)
    executor = _opencode(choices, to_do) if choices.agent else _filled("no-executor")
    if choices.github and not choices.agent:
        to_do.append("Add an [executor] to mandated.toml. Without one, Tickets stay queued.")
    config = _filled("mandated", source=source, executor=executor)
    parse_toml(config, Config, "these options")
    parse_toml(policy, Policy, "these options")
    return FirstFiles(config, policy, to_do)


def _filled(template: str, /, **values: str) -> str:
    return Template((files(__package__) / "templates" / f"{template}.toml").read_text("utf-8")).substitute(values)


def _github(choices: Choices, allow: list[str], to_do: list[str]) -> tuple[str, str]:
    named = _REPOSITORY.fullmatch((choices.github or "").strip())
    if named is None:
        raise BadInput("--github takes OWNER/REPO, such as acme/shop; for GitHub Enterprise, add --api-url")
    owner = named[1].partition("/")[0]
    bot = choices.bot or f"{owner}-agent"
    if not choices.bot:
        to_do.append(f"In mandated.toml, set `bot` to the login of the bot's account. `{bot}` is a guess.")
    if not allow:
        to_do.append(f"In policy.toml, only `{owner}` may ask for work. If that is an organization, list people.")
    to_do.append("Put the bot's token in the environment variable GH_TOKEN.")
    source = _filled(
        "github-source",
        bot=toml_value(bot),
        repository=toml_value(named[1]),
        api_url=toml_value(choices.api_url or "https://api.github.com"),
    )
    return source, _filled("github-policy", allow=toml_value(allow or [owner]))


def _opencode(choices: Choices, to_do: list[str]) -> str:
    program, model = _opencode_program(), choices.model or "some-model"
    if not re.fullmatch(r"[\w./:@+-]+", model):
        raise BadInput("--model takes the model's name at its endpoint, without spaces or quotes")
    if not program.exists():
        to_do.append(f"Install OpenCode: npm install --prefix {_OPENCODE_PREFIX} --ignore-scripts opencode-ai@1.19.5")
    if not choices.model_url:
        to_do.append("In mandated.toml, set `base_url` under [executor.model] to the endpoint of the agent's model.")
    if not choices.model:
        to_do.append(f"In mandated.toml, replace `{model}` under [executor.env], twice, with that model's name.")
    to_do.append("Put that model's key in the environment variable AGENT_MODEL_KEY.")
    url = choices.model_url or EXAMPLE_MODEL_URL
    try:
        provider = opencode.provider_for(url, model)
    except ValueError:
        raise BadInput("--model-url takes an http:// or https:// address") from None
    return _filled(
        "opencode-executor",
        provider=toml_value(provider),
        about_model=json.dumps({"limit": _limits(choices, model, to_do)._asdict()}),
        program=toml_value(str(program)),
        model_url=toml_value(url),
        model=toml_value(model),
        model_of_provider=toml_value(f"team/{model}"),
    )


def _limits(choices: Choices, model: str, to_do: list[str]) -> opencode.Limits:
    known = opencode.limits_of(model)
    default = known or opencode.UNKNOWN_MODEL
    context = default.context if choices.context_tokens is None else choices.context_tokens
    output = min(default.output, context // 4) if choices.output_tokens is None else choices.output_tokens
    if not 0 < output < context:
        raise BadInput(f"--output-tokens ({output}) must be above 0 and below --context-tokens ({context})")
    if not known and not (choices.context_tokens and choices.output_tokens):
        to_do.append(
            f"In mandated.toml, set `limit` under [executor.env] to what the model can do. A context of {context:,}"
            f" tokens and answers of {output:,} are a guess."
        )
    return opencode.Limits(context, output)


def _opencode_program() -> Path:
    """The binary itself. What npm puts on PATH may be a launcher, whose other files the sandbox would not see."""
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
    in_package = f"node_modules/opencode-linux-{machine}/bin/opencode"
    if (on_path := shutil.which("opencode")) is None:
        return _OPENCODE_PREFIX / in_package
    program = Path(on_path).resolve()
    return next((folder / in_package for folder in program.parents if (folder / in_package).exists()), program)
