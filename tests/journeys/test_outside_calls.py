"""Each kind of outside call, against a proxy that it must not use and an answer that never ends."""

import pytest

from executors.git import mirror
from executors.port import ExecutorError, Repository
from tests.executors.rig import MODEL_KEY, PATH, Rig, installed
from tests.fakes.github.server import TOKEN
from tests.fakes.router_model import RouterModel, says
from tests.support.home import Mandated, eventually
from tests.support.network import endless, forward_proxy, web_server

pytestmark = pytest.mark.anyio


def test_a_github_that_answers_a_byte_at_a_time_shows_in_status(tmp_path):
    with web_server(endless) as port:
        source = f'kind = "github"\nbot = "agent"\nrepositories = ["acme/shop"]\napi_url = "http://127.0.0.1:{port}"'
        config = f'[sources.gh]\n{source}\ntoken_env = "GH_TOKEN"\n'
        mandated = Mandated(tmp_path, config, 'sources.gh.allow = ["alice"]', {"GH_TOKEN": TOKEN})
        with mandated.serving():
            eventually(lambda: "took more than 20 s" in mandated("status", status=None).out, 90)
            mandated("status", status=1)


async def test_the_models_key_does_not_go_to_the_proxy_on_its_way_to_loopback(tmp_path, monkeypatch):
    installed("curl")
    with forward_proxy() as (proxy, asked), RouterModel(says("hello")) as model:
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        monkeypatch.setenv("no_proxy", "")
        relay = {"base_url": model.url, "api_key_env": "AGENT_MODEL_KEY"}
        rig = Rig(tmp_path, model=relay, env={"URL": "{model_url}", "KEY": "{model_key}"})
        await rig.output('curl -s -H "Authorization: Bearer $KEY" -d {} "$URL/chat/completions"')
    assert ([each.headers["authorization"] for each in model.requests], asked) == ([f"Bearer {MODEL_KEY}"], [])


async def test_git_reaches_loopback_without_the_proxy(tmp_path):
    with forward_proxy() as (proxy, asked), web_server(lambda: [b"HTTP/1.1 404 Not Found\r\n\r\n"]) as port:
        url = f"http://127.0.0.1:{port}/shop.git"
        copy = mirror.Mirror(tmp_path, url, {"PATH": PATH, "http_proxy": f"http://{proxy}"})
        with pytest.raises(ExecutorError, match="not found"):
            await copy.refresh(Repository(url=url, branch="mandated/T-1"))
    assert asked == []


async def test_git_gives_up_at_once_on_a_remote_that_answers_a_byte_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setitem(mirror._SETTINGS, "http.lowSpeedTime", "1")
    answers = []
    with web_server(lambda: answers.append(1) or endless()) as port:
        url = f"http://127.0.0.1:{port}/shop.git"
        with pytest.raises(ExecutorError, match="too slow"):
            await mirror.Mirror(tmp_path, url, {"PATH": PATH}).refresh(Repository(url=url, branch="mandated/T-1"))
    assert len(answers) == 1
