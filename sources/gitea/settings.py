"""The `kind = "gitea"` table of `mandated.toml`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from sources.forge.config import ForgeConfig
from sources.port import Link, Source


class GiteaSettings(ForgeConfig, frozen=True, kw_only=True, tag="gitea"):
    forge_name: ClassVar[str] = "Gitea"
    api_url_example: ClassVar[str] = "https://git.example.org/api/v1"
    marks_bots: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.api_url.rstrip("/").endswith("/api/v1"):
            raise ValueError(f"`api_url` must end in /api/v1, as in {self.api_url_example}")

    def open(self, name: str, home: Path, environ: Mapping[str, str]) -> Source:
        from sources.forge.credentials import account_token
        from sources.gitea.source import GiteaSource

        return GiteaSource(name, self, environ, account_token(self, environ))

    @classmethod
    def read_link(cls, link: Link) -> Link:
        """Gitea shows one pull request under several tabs."""
        return replace(link, page=re.sub(r"(/pulls/[0-9]+)/(?:files|commits)(?:/.*)?$", r"\1", link.page))

    def repository_at(self, url: str) -> str | None:
        # Gitea may be served below a path, which its ssh URLs lack.
        site = self.api_url.rstrip("/").removesuffix("/api/v1")
        path = "".join(site.split("/", 3)[3:])
        return super().repository_at(url.replace(f"/{path}/", "/", 1) if path and url.startswith("http") else url)
