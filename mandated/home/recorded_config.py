"""The configuration as the log records it. The log is kept for ever, so whatever may be a secret is left out."""

import re
from functools import cache
from typing import Any, Final

import msgspec
import sqlalchemy as sa

from mandated.home.config import Config

_HIDDEN: Final = "[hidden]"
_SECRET_WORD: Final = r"(?:key|token|secret|passw(?:or)?d|pass|credentials?|auth(?:orization)?)"
_SECRET_NAME: Final = re.compile(rf"{_SECRET_WORD}\Z", re.IGNORECASE)
_SECRET_OPTION: Final = re.compile(rf"--?[\w.-]*{_SECRET_WORD}", re.IGNORECASE)
_VARIABLE: Final = re.compile(r"[A-Z_][A-Z0-9_]*|\w{1,15}")
_WORD: Final = r"""(?:"[^"]*"|'[^']*'|[^\s"']+)"""
_IN_TEXT: Final = (
    # A URL's user and password, and the values in its query.
    (re.compile(r"(?<=://)[^/\s]*@"), ""),
    (re.compile(r"(?<=[?&])([\w.-]+=)[^&\s]*"), rf"\1{_HIDDEN}"),
    # The usual ways to put a secret on a command line.
    (re.compile(r"\b((?:Bearer|Basic) +)[^\s\"']+"), rf"\1{_HIDDEN}"),
    (re.compile(rf"""({_SECRET_WORD}["']?(?:=|: +|(?<=["']):)){_WORD}""", re.IGNORECASE), rf"\1{_HIDDEN}"),
    (re.compile(rf"((?<!\S){_SECRET_OPTION.pattern} +){_WORD}", re.IGNORECASE), rf"\1{_HIDDEN}"),
)


@cache
def release() -> str:
    from importlib.metadata import version

    return version("mandated")


def recorded_settings(config: Config) -> dict[str, Any]:
    """It does not depend on the environment, so every process gives the same result for the same file."""
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(config))
    settings["database"] = recorded_database(config.database)
    if config.checkpoints:
        settings["checkpoints"]["to"] = config.checkpoints.shown
    for executor in filter(None, (settings["executor"], *settings["executors"].values())):
        executor["env"] = dict.fromkeys(executor["env"], _HIDDEN)
    return {key: _without_secrets(value, key) for key, value in settings.items()}


def recorded_database(url: str) -> str:
    """Parsed as the driver does it, because a database's password may hold a slash or a question mark."""
    if "://" not in url or url.startswith("sqlite"):
        return url
    given = sa.make_url(url)
    address = sa.URL.create(given.drivername, host=given.host, port=given.port, database=given.database)
    return address.render_as_string() + "".join(
        f"{'&' if index else '?'}{name}={_HIDDEN}" for index, name in enumerate(given.query)
    )


def _without_secrets(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _without_secrets(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [
            _HIDDEN if _SECRET_OPTION.fullmatch(str(before)) else _without_secrets(item, key)
            for before, item in zip(["", *value], value, strict=False)
        ]
    if not isinstance(value, str):
        return value
    if key.endswith("_env"):
        # People paste the secret itself where the name of its variable belongs.
        return value if _VARIABLE.fullmatch(value) else _HIDDEN
    if _SECRET_NAME.search(key):
        return _HIDDEN
    for pattern, replacement in _IN_TEXT:
        value = pattern.sub(replacement, value)
    return value
