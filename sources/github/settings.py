"""Registers `kind = "github"`. Its keys are in `config`, which the Source's own modules import."""

import re
from collections.abc import Mapping
from pathlib import Path

from sources.github.config import GitHubConfig
from sources.port import Link, Source


class GitHubSettings(GitHubConfig, frozen=True, kw_only=True, tag="github"):
    def open(self, name: str, home: Path, environ: Mapping[str, str]) -> Source:
        from sources.github.credentials import find_credentials
        from sources.github.source import GitHubSource

        return GitHubSource(name, self, environ, find_credentials(self, home, environ))

    @classmethod
    def read_link(cls, link: Link) -> Link:
        """GitHub shows one pull request under several tabs, and gives a review comment another anchor in each."""
        commit = re.search(r"/commits?/([0-9a-fA-F]{7,64})\b", link.page)
        opening_post = re.fullmatch(r"issue-[0-9]+", link.anchor) is not None
        return Link(
            page=re.sub(r"(/pull/[0-9]+)/(?:files|changes|commits|checks)(?:/.*)?$", r"\1", link.page),
            anchor="" if opening_post else re.sub(r"^r(?=[0-9]+$)", "discussion_r", link.anchor),
            opening_post=opening_post or link.opening_post,
            commit=commit[1] if commit else link.commit,
        )
