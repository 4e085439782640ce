"""Which submodules a Ticket gets from its Source."""

import pytest

from executors.port import Refusal
from mandated.home.folder import Home
from mandated.home.installation import Installation
from tests.fakes.github.server import TOKEN
from tests.support.home import Mandated

pytestmark = pytest.mark.anyio

NO_SOURCE, UNREADABLE, TOO_PRIVATE = "no Source hosts them", "the Source may not read them", "more private"


async def outcome(installation, parent, url):
    try:
        return (await installation.submodules.access(parent, url)).repository.url
    except Refusal as reason:
        return TOO_PRIVATE if TOO_PRIVATE in str(reason) else str(reason)


async def test_a_submodule_must_be_readable_and_no_more_private_than_its_parent(github, tmp_path):
    for visibility in ("public", "internal", "private"):
        for name in (f"acme/{visibility}", f"acme/{visibility}-lib", f"other/{visibility}"):
            github.create_repository(name, visibility=visibility)
    github.create_repository("listed/private", visibility="private")
    github.create_repository("acme/hidden", visibility="private", member=False)
    config = f"""
        [sources.gh]
        kind = "github"
        bot = "agent"
        repositories = ["acme/public", "acme/internal", "acme/private", "listed/private"]
        api_url = "{github.api_url}"
        token_env = "GH_TOKEN"
    """
    mandated = Mandated(tmp_path, config, '[sources.gh]\nallow = ["alice"]\n')
    installation = Installation(Home(mandated.path), {"GH_TOKEN": TOKEN})

    def url(name):
        return f"{github.url}/{name}.git"

    expected = {
        ("acme/public", url("other/public")): url("other/public"),
        ("acme/public", url("acme/internal-lib")): TOO_PRIVATE,
        ("acme/public", url("acme/private-lib")): TOO_PRIVATE,
        ("acme/internal", url("acme/internal-lib")): url("acme/internal-lib"),
        ("acme/internal", url("acme/private-lib")): TOO_PRIVATE,
        ("acme/private", "git@127.0.0.1:acme/private-lib.git"): url("acme/private-lib"),
        ("acme/private", url("listed/private")): url("listed/private"),
        ("acme/private", url("other/private")): TOO_PRIVATE,
        ("acme/private", url("acme/hidden")): UNREADABLE,
        ("acme/private", "https://elsewhere.invalid/acme/private-lib.git"): NO_SOURCE,
        ("acme/private", "gh:acme/private-lib"): NO_SOURCE,
        ("acme/private", str(tmp_path)): NO_SOURCE,
        ("acme/private", f"file://{tmp_path}"): NO_SOURCE,
    }
    try:
        assert {(parent, to): await outcome(installation, url(parent), to) for parent, to in expected} == expected
        assert await outcome(installation, "/srv/shop.git", url("acme/private-lib")) == TOO_PRIVATE
    finally:
        await installation.aclose()
