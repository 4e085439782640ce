"""The project as a new user gets it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.executors.rig import PATH, installed
from tests.support.home import INBOX, POLICY, PROGRAM, command_executor, message

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("flags", [[], ["unsandboxed"]], ids=["sandbox", "no sandbox"])
def test_the_sample_plays_from_request_to_evidence_and_plays_again(tmp_path, flags):
    (tmp_path / ".demo" / "home").mkdir(parents=True)
    (tmp_path / ".demo" / "home" / "mandated.db").write_text("left by an earlier run")
    env = os.environ | {"COLUMNS": "200", "PATH": PATH}
    if flags:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/bwrap").symlink_to(shutil.which("false"))
        env["PATH"] = f"{tmp_path / 'bin'}:{env['PATH']}"
    else:
        installed("bwrap")

    shown = run(sys.executable, ROOT / "docs/sample/play.py", cwd=tmp_path, env=env)

    for words in ("accept T-1", "would accept", "not_admitted", "stop T-3", "+login_timeout = 5", "2 changes"):
        assert words in shown
    rows = map(json.loads, run(PROGRAM, "--home", tmp_path / ".demo/home", "changes", "--json").splitlines())
    reviewed, alone = rows
    assert (reviewed["flags"], alone["flags"]) == (flags, ["unreviewed", *flags])
    assert f"$ mandated why {reviewed['merge_commit'][:7]}" in shown
    merged = run("git", "-C", tmp_path / ".demo/shop.git", "show", "HEAD:settings.toml")
    assert merged == "login_timeout = 5\nretries = 4\n"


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
