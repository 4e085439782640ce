"""Reads the members of a forge's team."""

import re
from typing import Final

from sources.forge.client import Client
from sources.port import SourceError

# A name of dots alone would lead to another path of the API.
_NAME: Final = re.compile(r"(?!\.+$)[\w.-]+")
_READS: Final = 4


async def members_of(client: Client, written: str) -> dict[str, str]:
    """By account id, the logins in `org/team`. The bot is left out, since it never asks or approves."""
    organization, _, team = written.partition("/")
    if not (_NAME.fullmatch(organization) and _NAME.fullmatch(team)):
        raise SourceError(f"`{written}` cannot be the name of a team; write it as in the team's address")
    api, earlier = client.endpoints(f"{organization}/*"), None
    for _ in range(_READS):
        pages = await api.team_pages(organization, team)
        users = (user for page in pages for user in page if user.id is not None and user.is_real_account)
        members = {str(user.id): user.name for user in users if not client.settings.is_bot(user.login)}
        # If someone leaves between two pages, another member moves to a page that was already read.
        if len(pages) == 1 or members == earlier:
            return members
        earlier = members
    raise SourceError(f"the members of {written} kept changing while they were read")
