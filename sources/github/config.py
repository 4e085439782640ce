"""The `kind = "github"` table of `mandated.toml`."""

import os
from pathlib import Path
from typing import ClassVar, Final

from sources.configuration import require_variable_names
from sources.forge.config import ForgeConfig

_TOKENS: Final = ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_")


class GitHubConfig(ForgeConfig, frozen=True, kw_only=True):
    forge_name: ClassVar[str] = "GitHub"
    api_url_example: ClassVar[str] = "https://api.github.com or https://HOST/api/v3"

    api_url: str = "https://api.github.com"
    write_seconds: float = 1
    """GitHub asks for this pause."""
    app_id: int | str | None = None
    private_key_env: str | None = None
    private_key_file: str | None = None

    def _check_credentials(self) -> None:
        require_variable_names(self, "webhook_secret_env", "token_env", "private_key_env", token_prefixes=_TOKENS)
        keys = [key for key in (self.private_key_env, self.private_key_file) if key is not None]
        if self.app_id is None:
            if keys:
                raise ValueError("a private key needs the `app_id` of its GitHub App")
        elif self.token_env is not None:
            raise ValueError("give `token_env` or `app_id`, not both")
        elif len(keys) != 1:
            raise ValueError("`app_id` needs either `private_key_env` or `private_key_file`")

    def key_files(self, home: Path) -> list[Path]:
        return [] if self.private_key_file is None else [home / os.path.expanduser(self.private_key_file)]  # noqa: PTH111

    @property
    def credentials_env(self) -> str | None:
        return self.token_env or self.private_key_env
