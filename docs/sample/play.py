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
from typing import Any

import httpx

SAMPLE = Path(__file__).resolve().parent
DEMO = Path(".demo")
HOME = DEMO / "home"
CLONE = DEMO / "shop"
MANDATED = [str(Path(sys.executable).with_name("mandated")), "--home", str(HOME)]
ENVIRONMENT = os.environ | {"INBOX_TOKEN": secrets.token_hex(16)}
ANY_PORT = '[server]\nlisten = "127.0.0.1:0"\n'
CONFIG = f"""\
[sources.inbox]
kind = "inbox"
token_env = "INBOX_TOKEN"
repository = "../shop.git"

[executor]
kind = "command"
command = {json.dumps([sys.executable, str(SAMPLE / "worker.py")], ensure_ascii=False)}
"""
NO_SANDBOX = 'sandbox = "none"  # Only because this worker is thirty lines that you can read. Never for a real agent.\n'


def mandated(*arguments: str) -> str:
    return subprocess.run([*MANDATED, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def show(comment: str, *arguments: str) -> None:
    print(f"\n# {comment}\n$ mandated {' '.join(arguments)}", flush=True)
    subprocess.run([*MANDATED, *arguments], check=True)


def git(*arguments: str) -> str:
    command = ["git", "-c", "user.name=sample", "-c", "user.email=sample@localhost", *arguments]
    own_settings = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(command, cwd=CLONE, env=own_settings, check=True, capture_output=True, text=True).stdout


def make_repository() -> None:
    CLONE.mkdir(parents=True)
    (CLONE / "settings.toml").write_text("login_timeout = 30\nretries = 2\n")
    for command in ("init", "add .", "commit -m Begin", "clone --bare . ../shop.git", "remote add origin ../shop.git"):
        git(*command.split())


def make_home() -> str:
    """Returns the configuration, which turns the sandbox off if this machine cannot run it."""
    HOME.mkdir(mode=0o700)
    (HOME / "mandated.toml").write_text(CONFIG + ANY_PORT, "utf-8")
    shutil.copy(SAMPLE / "policy.toml", HOME)
    mandated("init")
    mandated("policy", "apply", "--reason", "Start with Alice and Carol, and observe slow pages.")
    if subprocess.run([*MANDATED, "doctor"], env=ENVIRONMENT, check=False, capture_output=True).returncode == 0:
        return CONFIG
    print("The sandbox does not work here (see docs/sandbox.md), so both merges will be flagged `unsandboxed`.\n")
    (HOME / "mandated.toml").write_text(CONFIG + NO_SANDBOX + ANY_PORT, "utf-8")
    return CONFIG + NO_SANDBOX


def merge(notice: dict[str, Any]) -> None:
    """Does a forge's job: merges the Ticket's branch, and adds the commits to the notice."""
    ticket = notice["thread"].removesuffix("/pr")
    git("fetch")
    head = git("rev-parse", f"--remotes=origin/mandated/{ticket}-*").strip()
    git("merge", "--no-ff", "-m", f"Merge {ticket}", head)
    git("push", "origin", "HEAD")
    notice.update(head=head, merge_commit=git("rev-parse", "HEAD").strip())
    for review in notice["reviews"]:
        review["commit"] = head


def describe(message: dict[str, Any]) -> str:
    if "closed" not in message:
        return f"{message['sender']:<11}{message['text']}"
    reviewers = " and ".join(review["by"] for review in message["reviews"]) or "nobody"
    return f"{message['merged_by']:<11}(merges the pull request, which {reviewers} has approved)"


def wait_until_settled(api: httpx.Client) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        waiting = api.get("/api/triggers", params={"waiting": "true"}).raise_for_status().json()
        tickets = api.get("/api/tickets").raise_for_status().json()
        if not waiting and not any(ticket["phase"] in ("queued", "working") for ticket in tickets):
            return
        time.sleep(0.1)
    sys.exit(f"The sample did not settle. {DEMO / 'serve.log'} may say why.")


def play(token: str) -> list[str]:
    """Returns the merge commits."""
    log, merges = DEMO / "serve.log", []
    with log.open("w") as output:
        service = subprocess.Popen([*MANDATED, "serve"], env=ENVIRONMENT, stderr=output)
    try:
        while not (url := re.search(r"listening on (\S+)\n", log.read_text())):
            if service.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        as_inbox = {"authorization": f"Bearer {ENVIRONMENT['INBOX_TOKEN']}"}
        with httpx.Client(base_url=url[1], headers={"authorization": f"Bearer {token}"}, trust_env=False) as api:
            for message in map(json.loads, (SAMPLE / "messages.jsonl").read_text("utf-8").splitlines()):
                print(f"  {message['thread']:<7} {describe(message)}", flush=True)
                if "closed" in message:
                    merge(message)
                    merges.append(message["merge_commit"])
                api.post("/hooks/inbox", json=message, headers=as_inbox).raise_for_status()
                wait_until_settled(api)
    finally:
        service.terminate()
        service.wait()
    return merges


def main() -> None:
    shutil.rmtree(DEMO, ignore_errors=True)
    make_repository()
    config = make_home()
    token = mandated("token", "create", "sample", "--role", "operator")
    print("Posting these messages to `mandated serve`:\n")
    merges = play(token)
    (HOME / "mandated.toml").write_text(config, "utf-8")
    pack = str(DEMO / "evidence.zip")
    show("Which messages started work?", "decisions")
    show("What did the agent do for Alice?", "transcript", "T-1")
    show("Why is this merge commit in the repository?", "why", merges[0][:7])
    show("What was merged, and who reviewed it?", "changes")
    show("Pack the record for an auditor.", "evidence", pack)
    show("Check the pack. With the key above, the auditor can do this offline.", "verify", pack)
    print(
        f"""
Try next:

  source .venv/bin/activate && export MANDATED_HOME={HOME}
  mandated why T-2             # why Carol's merge is flagged
  mandated why inbox:2         # what kept Bob's remark from starting work
  mandated serve               # then open the panel at http://127.0.0.1:8700

Sign in to the panel with the token {token}
docs/tutorial.md goes on from here."""
    )


main()
