"""The keys that a Gitea Source has."""

from typing import ClassVar

from sources.configuration import require_variable_names
from sources.forge.config import ForgeConfig


class GiteaConfig(ForgeConfig, frozen=True, kw_only=True):
    forge_name: ClassVar[str] = "Gitea"
    api_url_example: ClassVar[str] = "https://git.example.org/api/v1"
    marks_bots: ClassVar[bool] = False

    password_env: str | None = None
    """Only the website has the history of edits, and for a private repository the bot must sign in there."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_variable_names(self, "password_env")
        # Many a password would pass for a name, and names are shown in messages and recorded in the log.
        if self.password_env and not self.password_env.isupper():
            raise ValueError("`password_env` takes the name of an environment variable in capitals, not the password")
        if not self.api_url.rstrip("/").endswith("/api/v1"):
            raise ValueError(f"`api_url` must end in /api/v1, as in {self.api_url_example}")
