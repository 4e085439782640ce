import msgspec
import pytest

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
