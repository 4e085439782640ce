"""What `init` tells OpenCode about a model. Left to itself, it asks every model for 32,000 tokens in `max_tokens`."""

import re
from typing import Final, NamedTuple
from urllib.parse import urlsplit


class Limits(NamedTuple):
    context: int
    output: int


UNKNOWN_MODEL: Final = Limits(32_768, 4_096)
"""Small enough for nearly any model."""

# Each holds for the whole family, so some members can do more. OpenCode never asks for more than 32,000 tokens.
_FAMILIES: Final = {
    r"gpt-5[\w.]*-chat": Limits(128_000, 16_384),
    r"gpt-5|gpt-4\.1|o[34]\b": Limits(200_000, 32_000),
    r"gpt-4o(?!-2024-05)": Limits(128_000, 16_384),
    r"claude-(opus|sonnet|haiku)-": Limits(200_000, 32_000),
    r"deepseek-(chat|reasoner)": Limits(64_000, 8_192),
}
_OPENAI_REASONING: Final = re.compile(r"gpt-[5-9]|o\d\b")


def limits_of(model: str) -> Limits | None:
    name = model.rpartition("/")[2]
    return next((limits for family, limits in _FAMILIES.items() if re.match(family, name)), None)


def provider_for(url: str, model: str) -> str:
    """The package with which OpenCode speaks to the endpoint."""
    host = urlsplit(url).hostname or ""
    if host == "api.anthropic.com":
        return "@ai-sdk/anthropic"
    # OpenAI's reasoning models refuse `max_tokens` behind a gateway too, and this package alone does not send it.
    if f".{host}".endswith((".api.openai.com", ".openai.azure.com")) or _OPENAI_REASONING.match(model):
        return "@ai-sdk/openai"
    return "@ai-sdk/openai-compatible"
