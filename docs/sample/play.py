"""`make run`: plays messages.jsonl through a real service, in a home that is made anew under .demo/."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx

SAMPLE = Path(__file__).resolve().parent
DEMO = Path(".demo")
HOME = DEMO / "home"
MANDATED = [str(Path(sys.executable).with_name("mandated")), "--home", str(HOME)]
CONFIG = f"""\
[sources.inbox]
kind = "inbox"
token_env = "INBOX_TOKEN"
repository = "../shop.git"

[executor]
kind = "command"
command = {json.dumps([sys.executable, str(SAMPLE / "worker.py")], ensure_ascii=False)}
sandbox = "none"  # Only because this worker is twenty lines that you can read. Keep the default for a real agent.
"""


def mandated(*arguments: str) -> str:
    return subprocess.run([*MANDATED, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def show(*arguments: str) -> None:
    print(f"\n$ mandated {' '.join(arguments)}", flush=True)
    subprocess.run([*MANDATED, *arguments], check=True)


def make_repository() -> None:
    work = DEMO / "shop"
    work.mkdir(parents=True)
    (work / "settings.toml").write_text("login_timeout = 30\nretries = 2\n")
    own_settings = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    for command in ("init", "add .", "commit -m Begin", "clone --bare . ../shop.git"):
        git = ["git", "-c", "user.name=sample", "-c", "user.email=sample@localhost", *command.split()]
        subprocess.run(git, cwd=work, env=own_settings, check=True, capture_output=True)
    shutil.rmtree(work)


def wait_until_settled(api: httpx.Client) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        waiting = api.get("/api/triggers", params={"waiting": "true"}).raise_for_status().json()
        tickets = api.get("/api/tickets").raise_for_status().json()
        if not waiting and not any(ticket["phase"] in ("queued", "working") for ticket in tickets):
            return
        time.sleep(0.1)
    sys.exit(f"The sample did not settle. {DEMO / 'serve.log'} may say why.")


def play(token: str) -> None:
    hook, log = secrets.token_hex(16), DEMO / "serve.log"
    with log.open("w") as output:
        service = subprocess.Popen([*MANDATED, "serve"], env=os.environ | {"INBOX_TOKEN": hook}, stderr=output)
    try:
        while not (url := re.search(r"listening on (\S+)\n", log.read_text())):
            if service.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        with httpx.Client(base_url=url[1], headers={"authorization": f"Bearer {token}"}, trust_env=False) as api:
            for line in (SAMPLE / "messages.jsonl").read_text("utf-8").splitlines():
                said = json.loads(line)
                print(f"  {said['thread']:<7} {said.get('sender', ''):<11}{said.get('text', '(merged)')}", flush=True)
                api.post("/hooks/inbox", content=line, headers={"authorization": f"Bearer {hook}"}).raise_for_status()
                wait_until_settled(api)
    finally:
        service.terminate()
        service.wait()


def main() -> None:
    shutil.rmtree(DEMO, ignore_errors=True)
    make_repository()
    HOME.mkdir()
    (HOME / "mandated.toml").write_text(CONFIG + '[server]\nlisten = "127.0.0.1:0"\n', "utf-8")
    shutil.copy(SAMPLE / "policy.toml", HOME)
    mandated("init")
    mandated("policy", "apply", "--reason", "Start with Alice and Carol, and observe slow pages.")
    token = mandated("token", "create", "sample", "--role", "operator").strip()
    print("Posting these messages to `mandated serve`:\n")
    play(token)
    (HOME / "mandated.toml").write_text(CONFIG, "utf-8")
    show("decisions")
    show("why", "T-1")
    print(
        f"""
Try next:

  source .venv/bin/activate && export MANDATED_HOME={HOME}
  mandated why inbox:2         # what kept Bob's remark from starting work
  mandated verify --decisions  # check the chain, and judge every Decision again
  mandated serve               # then open the panel at http://127.0.0.1:8700

Sign in to the panel with the token {token}
docs/tutorial.md goes on from here."""
    )


main()
