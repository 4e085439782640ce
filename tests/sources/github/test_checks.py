import pytest

from tests.fakes.github.server import TOKEN
from tests.sources.github.rig import ENVIRON

pytestmark = pytest.mark.anyio


async def complaints(source):
    return [f"{finding.level}: {finding.message}" for finding in await source.check() if finding.level != "ok"]


@pytest.mark.parametrize("app", [False, True])
async def test_a_sound_set_up_passes_and_nothing_is_written(github, rig, as_app, app):
    findings = await rig.open(repositories=("acme/shop", "acme/*"), **(as_app if app else {})).check()

    assert [finding.level for finding in findings] == ["ok"] * 4
    assert github.events == []


@pytest.mark.parametrize(
    ("environ", "changes", "complaint"),
    [
        ({"GH_TOKEN": TOKEN}, {}, "problem: $GH_SECRET is not set"),
        (ENVIRON | {"GH_SECRET": "short"}, {}, "warning: the secret can be guessed"),
        (ENVIRON | {"GH_TOKEN": ""}, {}, "problem: $GH_TOKEN is not set"),
        (ENVIRON | {"GH_TOKEN": "expired"}, {}, "problem: GitHub answered 401 to GET /api/v3/user: Bad credentials"),
        (
            ENVIRON | {"GH_TOKEN": "two\nlines"},
            {},
            "problem: the variable that `token_env` names holds something other",
        ),
        (ENVIRON, {"bot": "other"}, "problem: the credentials are those of 'agent'"),
        (ENVIRON, {"poll_seconds": 0}, "warning: without polling"),
        (ENVIRON, {"poll_seconds": 0, "webhook_secret_env": None}, "warning: nothing comes in"),
        (ENVIRON, {"repositories": ("acme/typo",)}, "problem: not found"),
        (ENVIRON, {"repositories": ("typo/*",)}, "problem: the credentials have access to no repository"),
    ],
)
async def test_a_fault_in_the_set_up_is_named(rig, environ, changes, complaint):
    assert (await complaints(rig.open(environ, **changes)))[-1].startswith(complaint)


async def test_missing_access_and_a_rename_are_named(github, shop, rig):
    shop.member = False
    github.rename(shop, "acme/store")
    github.forbid("GET", "/check-runs|/actions")

    assert await complaints(rig.open()) == [
        "warning: it is now acme/store; put that in `repositories`",
        "problem: the bot cannot push branches; give its account write access",
        "warning: to follow CI, allow reading Actions and commit statuses",
    ]


async def test_a_classic_token_without_the_scope_to_write_is_named(github, rig):
    github.scopes = "repo:status"

    assert await complaints(rig.open()) == ["problem: the token may not write; give it the `repo` scope"]


async def test_an_apps_missing_permissions_are_named(github, rig, as_app):
    github.permissions = {"contents": "read", "issues": "write", "checks": "read", "statuses": "read"}

    assert await complaints(rig.open(**as_app)) == [
        "problem: give the App write access to contents, pull_requests",
        "warning: to follow CI, give the App read access to actions",
    ]


@pytest.mark.parametrize(("file", "cause"), [("missing.pem", "cannot be read"), ("notes.txt", "is not the .pem file")])
async def test_a_bad_private_key_is_named(rig, as_app, tmp_path, file, cause):
    (tmp_path / "notes.txt").write_text("not a key")

    (complaint,) = await complaints(rig.open(**as_app | {"private_key_file": file}))

    assert cause in complaint
