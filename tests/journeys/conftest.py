from functools import partial

import pytest

from tests.journeys.forges import OnGitea, OnGitHub


@pytest.fixture(params=["github", "gitea"])
def on_forge(request):
    return partial({"github": OnGitHub, "gitea": OnGitea}[request.param], request.getfixturevalue(request.param))
