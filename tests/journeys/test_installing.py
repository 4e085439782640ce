"""The project as a new user gets it."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.home import INBOX, POLICY, command_executor, message

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_sample_plays_and_plays_again(tmp_path):
    (tmp_path / ".demo" / "home").mkdir(parents=True)
    (tmp_path / ".demo" / "home" / "mandated.db").write_text("left by an earlier run")

    shown = run(sys.executable, ROOT / "docs/sample/play.py", cwd=tmp_path, env=os.environ | {"COLUMNS": "200"})

    assert all(
        words in shown for words in ("accept T-1", "would accept", "not_admitted", "stop T-2", "merged", "panel")
    )
    repository = ["git", "-C", tmp_path / ".demo/shop.git"]
    branch = run(*repository, "branch", "--list", "mandated/T-1*").strip()
    assert "login_timeout = 3\n" in run(*repository, "show", f"{branch}:settings.toml")


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_installed_outside_the_checkout_it_does_the_main_job(tmp_path, form):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    package = f"git+{ROOT.as_uri()}"
    if form == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    run(*pip, "install", *offline, "--target", tmp_path / "site", package)
    # Without `site`, the dependencies are on the path and the editable checkout is not.
    env = os.environ | {"PYTHONPATH": f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}", "MANDATED_HOME": "home"}

    def mandated(*arguments, **options):
        return run(sys.executable, "-S", "site/bin/mandated", *arguments, cwd=tmp_path, env=env, **options)

    mandated("init")
    agent = command_executor("call(tool='report', status='ready', summary=turn['prompt'][:40])", tmp_path)
    (tmp_path / "home/mandated.toml").write_text(INBOX + agent)
    (tmp_path / "home/policy.toml").write_text(POLICY)
    mandated("policy", "apply")
    mandated("run", "-", input=json.dumps(message(1, 12, "alice", "@agent explain the login")))

    assert json.loads(mandated("tickets", "--json"))["outcome"] == "completed"
    assert json.loads(mandated("why", "T-1", "--json"))["decision"]["id"] == "D-1"
    for folder in ("mandated", "executors", "migrations"):
        tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD", folder, cwd=ROOT).split()
        assert [name for name in tracked if (ROOT / name).exists() and not (tmp_path / "site" / name).exists()] == []
