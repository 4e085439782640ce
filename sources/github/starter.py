"""What `mandated init --github` writes."""

import re
from typing import Final

from eventlog.starter import Starter, fill_template
from eventlog.untrusted import BadInput

_REPOSITORY: Final = re.compile(r"(?:(?:https://)?github\.com/|git@github\.com:)?([\w-]+/(?:\*|[\w.-]+?))(?:\.git)?/?")


def github_starter(repository: str, bot: str | None, api_url: str | None, allow: list[str]) -> Starter:
    match = _REPOSITORY.fullmatch(repository.strip())
    if match is None:
        raise BadInput("--github takes OWNER/REPO, such as acme/shop; for GitHub Enterprise, add --api-url")
    owner, to_do = match[1].partition("/")[0], []
    if not bot:
        bot = f"{owner}-agent"
        to_do.append(f"In mandated.toml, set `bot` to the login of the bot's account. `{bot}` is a guess.")
    if not allow:
        to_do.append(f"In policy.toml, only `{owner}` may ask for work. If that is an organization, list people.")
    to_do.append("Put the bot's token in the environment variable GH_TOKEN.")
    api_url = api_url or "https://api.github.com"
    config = fill_template(__package__, "config", bot=bot, repository=match[1], api_url=api_url)
    return Starter(config, fill_template(__package__, "policy", allow=allow or [owner]), to_do)
