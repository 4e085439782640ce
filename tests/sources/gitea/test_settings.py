import tomllib

import msgspec
import pytest

from eventlog.untrusted import BadInput
from sources.gitea.settings import GiteaSettings
from sources.kinds import AnySourceSettings, SourceOptions, read_link


@pytest.mark.parametrize(
    ("url", "api_url", "repository"),
    [
        ("https://git.example.org/acme/shop", "https://git.example.org/api/v1", "acme/shop"),
        ("https://example.org/git/acme.inc/shop.git", "https://example.org/git/api/v1", "acme.inc/shop"),
        ("http://localhost:3000/acme/*", "http://localhost:3000/api/v1", "acme/*"),
    ],
)
def test_init_takes_the_url_of_a_repository(url, api_url, repository):
    starter = SourceOptions(gitea=url, bot="the.agent", allow=("alice",)).starter()

    settings = msgspec.convert(tomllib.loads(starter.config)["sources"]["forge"], AnySourceSettings)
    assert (type(settings), settings.api_url, settings.repositories) == (GiteaSettings, api_url, (repository,))
    assert (settings.bot, settings.token_env, settings.password_env) == ("the.agent", "GITEA_TOKEN", "GITEA_PASSWORD")
    assert tomllib.loads(starter.policy)["sources"]["forge"]["allow"] == ["alice"]


@pytest.mark.parametrize("url", ["acme/shop", "https://git.example.org", "https://git.example.org/api/v1"])
def test_init_refuses_any_other_address(url):
    with pytest.raises(BadInput, match="the URL of a repository"):
        SourceOptions(gitea=url).starter()


def test_a_password_is_not_taken_for_the_name_of_its_variable():
    with pytest.raises(ValueError, match="not the password") as refusal:
        GiteaSettings(bot="agent", repositories=("a/b",), api_url="https://example.org/api/v1", password_env="xK39fjq2")
    assert "xK39fjq2" not in str(refusal.value)


def test_the_api_url_is_that_of_the_api():
    with pytest.raises(ValueError, match="must end in /api/v1"):
        GiteaSettings(bot="agent", repositories=("acme/shop",), api_url="https://git.example.org")


@pytest.mark.parametrize("url", ["https://example.org/git/acme/shop.git", "git@example.org:acme/shop.git"])
def test_a_git_url_names_its_repository_also_below_a_path(url):
    settings = GiteaSettings(bot="agent", repositories=("other/*",), api_url="https://example.org/git/api/v1")
    assert settings.repository_at(url) == "acme/shop"


def test_a_link_to_any_tab_of_a_pull_request_finds_the_comment():
    link = read_link("https://git.example.org/acme/shop/pulls/2/files#issuecomment-11")
    assert (link.page, link.anchor) == ("https://git.example.org/acme/shop/pulls/2", "issuecomment-11")
