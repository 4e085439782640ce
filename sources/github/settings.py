"""Registers `kind = "github"`. Its keys are in `config`, which the Source's own modules import."""

from collections.abc import Mapping
from pathlib import Path

from sources.github.config import GitHubConfig
from sources.port import Source


class GitHubSettings(GitHubConfig, frozen=True, kw_only=True, tag="github"):
    def open(self, name: str, home: Path, environ: Mapping[str, str]) -> Source:
        from sources.github.source import GitHubSource

        return GitHubSource(name, self, home, environ)
