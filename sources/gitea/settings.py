"""The `kind = "gitea"` table of `mandated.toml`."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from sources.gitea.config import GiteaConfig
from sources.port import Link, Source


class GiteaSettings(GiteaConfig, frozen=True, kw_only=True, tag="gitea"):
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
