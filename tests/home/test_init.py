import json
import re
import tomllib
from pathlib import Path

import pytest

from executors.kinds import AgentOptions
from mandated.home.init import first_files
from sources.kinds import SourceOptions
from tests.fakes.github.server import TOKEN, FakeGitHub
from tests.support.home import Mandated, eventually

TRIAL = ("init", "--github", "acme/shop", "--agent", "opencode")


@pytest.fixture
def new(tmp_path):
    """A command line whose home does not exist yet."""
    mandated = Mandated(tmp_path, policy=None)
    mandated.path = tmp_path / "new" / "home"
    return mandated


def read(mandated, name):
    return tomllib.loads((mandated.path / name).read_text())


def test_a_new_home_is_private_and_admits_nothing(new):
    new("init", "--allow", "alice")
    assert [path.stat().st_mode & 0o777 for path in (new.path, new.path / "mandated.db")] == [0o700, 0o600]
    assert new.rows("log") == []
    assert read(new, "policy.toml")["sources"]["inbox"]["allow"] == ["alice"]


def test_files_that_are_there_stay_and_init_says_so(new):
    new("init")
    before = read(new, "mandated.toml"), read(new, "policy.toml")
    assert "the options changed nothing" in new(*TRIAL).err
    assert (read(new, "mandated.toml"), read(new, "policy.toml")) == before


def test_the_trial_accepts_its_person_and_only_observes_a_strangers_issue(new, tmp_path):
    with FakeGitHub(tmp_path / "github") as github:
        shop = github.create_repository("acme/shop")
        new.env["GH_TOKEN"] = TOKEN
        new("init", "--github", "acme/shop", "--bot", "agent", "--allow", "alice", "--api-url", github.api_url)
        assert "the rules get traffic from gh (issues)" in new("doctor").out
        new("policy", "apply")
        config = (new.path / "mandated.toml").read_text().replace("# [server]", "")
        new.configure(config.replace("[sources.gh]", "[sources.gh]\npoll_seconds = 0.2"))
        with new.serving():
            eventually(lambda: new.one("status")["sources"][0]["caught_up_at"])
            github.open_issue(shop, "stranger", "A typo", "There is a typo in README.md")
            github.open_issue(shop, "alice", "Login", "@agent add a timeout")
            eventually(lambda: len(new.rows("decisions")) == 2)
    outcomes = {row["sender"]: (row["outcome"], row["would_accept"]) for row in new.rows("decisions")}
    assert outcomes == {"stranger": ("ignore", True), "alice": ("accept", False)}
    assert new.one("policy", "show")["sources"]["gh"]["unlisted_followup"] == "ignore"


def test_the_agent_is_set_up_as_the_manual_has_it(new):
    new.env["PATH"] = ""
    to_do = new.one(*TRIAL)["to_do"]
    manual = (Path(__file__).parents[2] / "docs" / "executors.md").read_text()
    documented = tomllib.loads(re.search(r"### OpenCode.*?```toml\n(.*?)```", manual, re.DOTALL)[1])["executor"]
    written = read(new, "mandated.toml")["executor"]
    assert [written[key] for key in ("kind", "model", "env")] == [documented[key] for key in ("kind", "model", "env")]
    assert all(any(gap in step for step in to_do) for gap in ("`bot`", "GH_TOKEN", "`base_url`", "AGENT_MODEL_KEY"))


def test_the_agents_binary_is_found_behind_its_launcher_and_gets_its_model(new, tmp_path):
    package = tmp_path / "lib" / "node_modules" / "opencode-ai"
    binaries = [package / f"node_modules/opencode-linux-{machine}/bin/opencode" for machine in ("x64", "arm64")]
    for path in (package / "bin" / "opencode", *binaries):
        path.parent.mkdir(parents=True)
        path.touch(0o755)
    new.env["PATH"] = str(package / "bin")
    new(*TRIAL, "--model-url", "https://models.example.org/v1", "--model", "acme/coder:7b")
    executor = read(new, "mandated.toml")["executor"]
    assert Path(executor["command"][0]) in binaries
    settings = json.loads(executor["env"]["OPENCODE_CONFIG_CONTENT"])
    assert (settings["model"], list(settings["provider"]["team"]["models"])) == (
        "team/acme/coder:7b",
        ["acme/coder:7b"],
    )


@pytest.mark.parametrize(
    ("url", "model", "provider", "limits"),
    [
        ("https://api.openai.com/v1", "gpt-4o-mini", "openai", (128_000, 16_384)),
        ("https://acme.openai.azure.com/openai/v1", "our-deployment", "openai", None),
        ("https://gateway.example.org/v1", "o4-mini", "openai", (200_000, 32_000)),
        ("https://gateway.example.org/v1", "openai/gpt-5", "openai-compatible", (200_000, 32_000)),
        ("https://api.anthropic.com/v1", "claude-sonnet-4-5", "anthropic", (200_000, 32_000)),
        ("https://api.deepseek.com", "deepseek-chat", "openai-compatible", (64_000, 8_192)),
        ("http://127.0.0.1:11434/v1", "gpt-oss:20b", "openai-compatible", None),
        ("http://127.0.0.1:11434/v1", "olmo2", "openai-compatible", None),
    ],
)
def test_the_provider_and_the_limits_fit_the_model(url, model, provider, limits):
    files = first_files(SourceOptions(), AgentOptions(agent="opencode", model_url=url, model=model))
    team = json.loads(tomllib.loads(files.config)["executor"]["env"]["OPENCODE_CONFIG_CONTENT"])["provider"]["team"]
    assert team["npm"] == f"@ai-sdk/{provider}"
    assert tuple(team["models"][model]["limit"].values()) == (limits or (32_768, 4_096))
    assert any("`limit`" in step for step in files.to_do) == (limits is None)


@pytest.mark.parametrize(
    ("model", "takes_images"),
    [("openai/gpt-5", True), ("o3", True), ("o3-mini", False), ("deepseek-chat", False), ("olmo2", False)],
)
def test_only_a_model_that_is_known_to_take_images_gets_them(model, takes_images):
    files = first_files(SourceOptions(), AgentOptions(agent="opencode", model=model))
    assert ('"image"' in files.config) == takes_images
    assert any("modalities" in step for step in files.to_do) == (model == "olmo2")


def test_limits_can_be_given_and_doctor_misses_the_permission(new):
    new("init", "--agent", "opencode", "--context-tokens", "65536", "--output-tokens", "8000")
    config = (new.path / "mandated.toml").read_text()
    assert '"limit": {"context": 65536, "output": 8000}' in config
    (new.path / "mandated.toml").write_text(config.replace('"permission": "allow",', ""))
    assert any('add "permission": "allow"' in row["message"] for row in new.rows("doctor", status=None))


@pytest.mark.parametrize("typed", ["https://github.com/acme/shop/", "git@github.com:acme/shop.git", " acme/shop"])
def test_a_repository_may_be_pasted(new, typed):
    new("init", "--github", typed)
    assert read(new, "mandated.toml")["sources"]["gh"]["repositories"] == ["acme/shop"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--github", "shop"), 1, "OWNER/REPO"),
        (("--github", "acme/shop", "--bot", 'a"\n[executor]'), 1, "must be a GitHub login"),
        (("--github", "acme/shop", "--allow", ""), 1, "blank"),
        (("--agent", "opencode", "--model", "a'''b"), 1, "--model"),
        (("--agent", "opencode", "--output-tokens", "50000"), 1, "below --context-tokens"),
        (("--bot", "agent"), 2, "--github"),
    ],
)
def test_bad_options_create_nothing(new, options, status, words):
    assert words in new("init", *options, status=status).err
    assert not new.path.exists()
