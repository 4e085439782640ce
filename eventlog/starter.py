"""What a Source or an agent adds to the files that `init` writes."""

import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple


class Starter(NamedTuple):
    config: str
    """TOML for mandated.toml."""
    policy: str = ""
    """TOML for policy.toml."""
    to_do: Sequence[str] = ()
    """What the user still has to set up, and which values are guesses."""


def fill_template(package: str, name: str, /, **values: object) -> str:
    """The package's `templates/NAME.toml`, with each `$key` replaced by JSON, which for strings and lists is TOML."""
    template = Template((files(package) / "templates" / f"{name}.toml").read_text("utf-8"))
    return template.substitute({key: json.dumps(value, ensure_ascii=False) for key, value in values.items()})
