import msgspec
import pytest

from mandated.home.config import Config
from sources.github.settings import GitHubSettings


def settings(**changes):
    return msgspec.convert({"kind": "github", "bot": "agent", "repositories": ["acme/shop"]} | changes, GitHubSettings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bot": "the agent"}, "`bot` must be a GitHub login"),
        ({"repositories": []}, "`repositories` is empty"),
        ({"repositories": ["https://github.com/acme/shop"]}, 'takes "owner/name" or "owner/\\*"'),
        ({"listen": ["issue"]}, "takes issues, pull_requests, comments, ci, not 'issue'"),
        ({"label": " "}, "`label` is empty"),
        ({"poll_seconds": -1}, "`poll_seconds` must be between"),
        ({"token_env": "T", "app_id": 1}, "not both"),
        ({"app_id": 1}, "needs either `private_key_env` or `private_key_file`"),
        ({"private_key_file": "app.pem"}, "needs the `app_id`"),
        ({"api_url": "github.example.com"}, "must look like"),
        ({"api_url": "http://github.example.com/api/v3"}, "must use https"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        settings(**changes)


def test_a_token_given_in_place_of_its_variable_is_refused_and_not_repeated():
    with pytest.raises(msgspec.ValidationError, match="not the secret") as refusal:
        settings(token_env="ghp_abc123")

    assert "abc123" not in str(refusal.value)


@pytest.mark.parametrize("bot", ["agent", "@Agent", "agent[bot]"])
def test_the_bot_may_be_written_as_people_write_it(bot):
    assert settings(bot=bot).login == "agent"


def test_without_credentials_there_is_no_channel_and_no_forge(tmp_path):
    source = settings(token_env="GH_TOKEN").open("gh", tmp_path, {"GH_TOKEN": ""})

    assert (source.channel, source.forge, source.secrets()) == (None, None, [])


def two_sources(first, second, **changes):
    table = {"kind": "github", "bot": "agent"}
    sources = {"gh": {**table, "repositories": [first]}, "strict": {**table, "repositories": [second], **changes}}
    return msgspec.convert({"sources": sources}, Config)


@pytest.mark.parametrize(
    ("first", "second", "named"),
    [("acme/*", "ACME/Shop", "ACME/Shop"), ("acme/shop", "Acme/*", "acme/shop"), ("acme/*", "acme/*", r"acme/\*")],
)
def test_two_sources_may_not_listen_to_one_repository(first, second, named):
    with pytest.raises(msgspec.ValidationError, match=f"`gh` and `strict` both listen to {named}"):
        two_sources(first, second, api_url="https://API.github.com:443/")


def test_two_sources_may_listen_to_other_repositories_or_to_other_servers():
    assert len(two_sources("acme/shop", "acme/shop2").sources) == 2
    assert len(two_sources("acme/*", "acme/shop", api_url="https://git.example.org/api/v3").sources) == 2


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://github.com/acme/vault", "acme/vault"),
        ("https://token@GitHub.com/acme/vault.git/", "acme/vault"),
        ("git@github.com:acme/vault.git", "acme/vault"),
        ("ssh://git@ssh.github.com:443/acme/vault.git", "acme/vault"),
        ("https://github.com.example.org/acme/vault", None),
        ("https://github.com:none/acme/vault", None),
        ("github.com/acme/vault", None),
    ],
)
def test_a_git_url_on_the_sources_host_names_a_repository(url, name):
    assert settings().repository_at(url) == name
