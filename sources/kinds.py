"""The kinds of Source that a configuration can name, and which of them `init` sets up."""

from dataclasses import dataclass
from typing import get_args

from eventlog.starter import Starter, fill_template
from sources.feishu.settings import FeishuSettings
from sources.gitea.settings import GiteaSettings
from sources.gitea.starter import gitea_starter
from sources.github.settings import GitHubSettings
from sources.github.starter import github_starter
from sources.inbox.settings import InboxSettings
from sources.port import Link

AnySourceSettings = InboxSettings | GitHubSettings | GiteaSettings | FeishuSettings


@dataclass(frozen=True)
class SourceOptions:
    """The options of `mandated init` that set up a Source. Their docstrings are the help texts."""

    github: str | None = None
    """Set up a trial on this repository: OWNER/REPO."""
    gitea: str | None = None
    """Set up a trial on this repository of Gitea or Forgejo: https://HOST/OWNER/REPO."""
    bot: str | None = None
    """The login of the bot's account on the forge."""
    api_url: str | None = None
    """For GitHub Enterprise: https://HOST/api/v3."""
    allow: tuple[str, ...] = ()
    """Who may ask for work. Default on a forge: OWNER."""

    @property
    def chooses_source(self) -> bool:
        """If not, the home gets an inbox."""
        return self.github is not None or self.gitea is not None

    def usage_error(self) -> str | None:
        if self.github is not None and self.gitea is not None:
            return "give --github or --gitea, not both"
        alone = (self.bot or self.api_url) and not self.chooses_source
        return "--bot and --api-url go with --github or --gitea" if alone else None

    def starter(self) -> Starter:
        allow = [name.strip() for names in self.allow for name in names.split(",")]
        if self.github is not None:
            return github_starter(self.github, self.bot, self.api_url, allow)
        if self.gitea is not None:
            return gitea_starter(self.gitea, self.bot, self.api_url, allow)
        config = fill_template("sources.inbox", "config") + fill_template("sources.github", "example")
        to_do = [] if allow else ["Put your name on the allow list in policy.toml."]
        return Starter(config, fill_template("sources.inbox", "policy", allow=allow), to_do)


def read_link(url: str) -> Link:
    """Asks every kind of Source, and needs no configuration: the URL's own Source may have been removed from it."""
    address, _, anchor = url.partition("#")
    link = Link(page=address.partition("?")[0].rstrip("/"), anchor="" if anchor == "top" else anchor)
    for kind in get_args(AnySourceSettings):
        link = kind.read_link(link)
    return link
