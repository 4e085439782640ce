"""What `mandated init --gitea` writes."""

import re
from typing import Final

from eventlog.starter import Starter
from eventlog.untrusted import BadInput
from sources.forge.starter import forge_starter

_URL: Final = re.compile(r"(https?://[^/@\s]+(?:/[\w.~-]+)*?)/([\w.-]+/(?:\*|[\w.-]+?))(?:\.git)?/?")
_PASSWORD_LINE: Final = 'password_env = "GITEA_PASSWORD"  # to see edits and CI logs, where they need a sign-in\n'
_PASSWORD_STEP: Final = (
    "Put the bot's password in GITEA_PASSWORD. If reading needs no sign-in, you can delete `password_env` instead."
)


def gitea_starter(url: str, bot: str | None, api_url: str | None, allow: list[str]) -> Starter:
    match = _URL.fullmatch(url.strip())
    if match is None or match[2] == "api/v1":
        raise BadInput("--gitea takes the URL of a repository, such as https://git.example.org/acme/shop")
    api_url = api_url or f"{match[1]}/api/v1"
    starter = forge_starter("forge", "gitea", "GITEA", api_url=api_url, repository=match[2], bot=bot, allow=allow)
    return starter._replace(config=starter.config + _PASSWORD_LINE, to_do=[*starter.to_do, _PASSWORD_STEP])
