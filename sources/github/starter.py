"""What `mandated init --github` writes."""

import re
from typing import Final

from eventlog.starter import Starter
from eventlog.untrusted import BadInput
from sources.forge.starter import forge_starter

_REPOSITORY: Final = re.compile(r"(?:(?:https://)?github\.com/|git@github\.com:)?([\w-]+/(?:\*|[\w.-]+?))(?:\.git)?/?")


def github_starter(repository: str, bot: str | None, api_url: str | None, allow: list[str]) -> Starter:
    match = _REPOSITORY.fullmatch(repository.strip())
    if match is None:
        raise BadInput("--github takes OWNER/REPO, such as acme/shop; for GitHub Enterprise, add --api-url")
    api_url = api_url or "https://api.github.com"
    return forge_starter("gh", "github", "GH", api_url=api_url, repository=match[1], bot=bot, allow=allow)
