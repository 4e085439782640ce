"""How `init` sets up OpenCode, and what `doctor` checks in that setup."""

import json
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from eventlog.findings import Finding
from eventlog.starter import Starter, fill_template
from eventlog.untrusted import BadInput

EXAMPLE_MODEL_URL: Final = "https://models.example.com/v1"
"""No real provider is the default, or one provider's key could be sent to another."""

_PREFIX: Final = Path("/opt/opencode")


class TokenLimits(NamedTuple):
    """Without them, OpenCode asks every model for 32,000 tokens in `max_tokens`."""

    context: int
    output: int


_UNKNOWN_MODEL: Final = TokenLimits(32_768, 4_096)
"""Small enough for nearly any model."""

# Each holds for the whole family, so some members can do more. OpenCode never asks for more than 32,000 tokens.
_FAMILIES: Final = {
    r"gpt-5[\w.]*-chat": TokenLimits(128_000, 16_384),
    r"gpt-5|gpt-4\.1|o[34]\b": TokenLimits(200_000, 32_000),
    r"gpt-4o(?!-2024-05)": TokenLimits(128_000, 16_384),
    r"claude-(opus|sonnet|haiku)-": TokenLimits(200_000, 32_000),
    r"deepseek-(chat|reasoner)": TokenLimits(64_000, 8_192),
}
# OpenCode withholds images from a model unless it is told otherwise, and a model that takes none refuses the request.
_TAKES_IMAGES: Final = re.compile(
    r"(gpt-5|gpt-4\.1|gpt-4o|o3(?!-mini)|o4|claude-(opus|sonnet|haiku)-)(?!.*(audio|search))"
)
_WITH_IMAGES: Final = {"input": ["text", "image"], "output": ["text"]}
_OPENAI_REASONING: Final = re.compile(r"gpt-[5-9]|o\d\b")


def starter(url: str | None, model: str | None, context: int | None, output: int | None) -> Starter:
    program, name, to_do = _program(), model or "some-model", []
    if not re.fullmatch(r"[\w./:@+-]+", name):
        raise BadInput("--model takes the model's name at its endpoint, without spaces or quotes")
    if not program.exists():
        to_do.append(f"Install OpenCode: npm install --prefix {_PREFIX} --ignore-scripts opencode-ai@1.19.5")
    if not url:
        url = EXAMPLE_MODEL_URL
        to_do.append("In mandated.toml, set `base_url` under [executor.model] to the endpoint of the agent's model.")
    if not model:
        to_do.append(f"In mandated.toml, replace `{name}` under [executor.env], twice, with that model's name.")
    to_do.append("Put that model's key in the environment variable AGENT_MODEL_KEY.")
    short_name = name.rpartition("/")[2]
    known = next((each for family, each in _FAMILIES.items() if re.match(family, short_name)), None)
    limits = _limits(known or _UNKNOWN_MODEL, context, output)
    if not known and not (context and output):
        to_do.append(
            f"In mandated.toml, set `limit` under [executor.env] to what the model can do. A context of"
            f" {limits.context:,} tokens and answers of {limits.output:,} are a guess."
        )
    about_model: dict[str, object] = {"limit": limits._asdict()}
    if _TAKES_IMAGES.match(short_name):
        about_model["modalities"] = _WITH_IMAGES
    elif not known:
        to_do.append(f'If the model takes images, add "modalities": {json.dumps(_WITH_IMAGES)} beside "limit".')
    config = fill_template(
        __package__,
        "opencode",
        program=str(program),
        provider=_provider_package(url, name),
        model_url=url,
        model=name,
        model_of_provider=f"team/{name}",
        about_model=about_model,
    )
    return Starter(config, to_do=to_do)


def _limits(default: TokenLimits, context: int | None, output: int | None) -> TokenLimits:
    context = default.context if context is None else context
    output = min(default.output, context // 4) if output is None else output
    if not 0 < output < context:
        raise BadInput(f"--output-tokens ({output}) must be above 0 and below --context-tokens ({context})")
    return TokenLimits(context, output)


def _provider_package(url: str, model: str) -> str:
    """The npm package that OpenCode uses to call the endpoint."""
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        raise BadInput("--model-url takes an http:// or https:// address") from None
    if host == "api.anthropic.com":
        return "@ai-sdk/anthropic"
    # OpenAI's reasoning models refuse `max_tokens` behind a gateway too, and this package alone does not send it.
    if f".{host}".endswith((".api.openai.com", ".openai.azure.com")) or _OPENAI_REASONING.match(model):
        return "@ai-sdk/openai"
    return "@ai-sdk/openai-compatible"


def _program() -> Path:
    """The binary itself. What npm puts on PATH may be a launcher, whose other files the sandbox would not see."""
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
    in_package = f"node_modules/opencode-linux-{machine}/bin/opencode"
    if (on_path := shutil.which("opencode")) is None:
        return _PREFIX / in_package
    program = Path(on_path).resolve()
    return next((folder / in_package for folder in program.parents if (folder / in_package).exists()), program)


def check_env(env: Mapping[str, str]) -> Iterator[Finding]:
    if (config := env.get("OPENCODE_CONFIG_CONTENT")) and '"permission"' not in config:
        advice = 'add "permission": "allow" to OPENCODE_CONFIG_CONTENT under [executor.env]'
        yield Finding("warning", "agent", f"a turn hangs when a subagent asks for a permission; {advice}")
