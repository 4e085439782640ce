"""The guide for a company, followed on a real Gitea."""

import json
import re
import sys

from tests.fakes.agent_model import TOKENS_PER_ANSWER, AgentModel
from tests.journeys.test_docs import blocks
from tests.support.gitea import PASSWORD
from tests.support.home import Mandated, command_executor, eventually

SECRET = "the secret of the organization's webhook"
# It asks its model once, and then writes the file that the request names last.
AGENT = """
import os, pathlib, subprocess, urllib.request
headers = {"authorization": "Bearer " + os.environ["MODEL_KEY"], "content-type": "application/json"}
body = json.dumps({"messages": [], "model": "any", "stream": True, "stream_options": {"include_usage": True}}).encode()
urllib.request.urlopen(urllib.request.Request(os.environ["MODEL_URL"] + "/chat/completions", body, headers)).read()
file = pathlib.Path(turn["request"]["text"].split()[-1])
file.parent.mkdir(exist_ok=True)
file.write_text("changed")
subprocess.run("git add -A && git commit -q --allow-empty -m Change", shell=True, check=True)
call(tool="report", status="ready", summary="Done.", pull_request={"title": "A change"})
"""


class Company(Mandated):
    """The guide's files, with this test's addresses, a script for the agent, and a limit that one answer uses up."""

    def __init__(self, folder, gitea, model):
        self.gitea, self.owner = gitea, gitea.create_organization()
        for name in ("api", "web-shop", "vault"):
            gitea.create_repository(name, owner=self.owner, writers=["carl"], private=True)
        members = {"backend": "bea", "frontend": "finn", "platform": "pat"}
        self.teams = {team: gitea.create_team(self.owner, team, "agent", name) for team, name in members.items()}
        config, policy = (text.replace("acme/", f"{self.owner}/") for text in blocks("organisation.md", "toml"))
        for old, new in {
            'kind = "command"\ncommand = ["/opt/agent/bin/agent"]': command_executor(AGENT, folder).partition("\n")[2],
            '["npm", "ci"]': json.dumps([sys.executable, "-V"]),
            'hosts = ["packages.example.org"]': "",
            '"https://git.example.org/api/v1"': f'"{gitea.api_url}"\npoll_seconds = 1',
            "https://models.example.org/v1": model.base_url,
        }.items():
            config = config.replace(old, new)
        token = gitea.create_token("agent", ["write:issue", "write:repository", "read:user", "read:organization"])
        env = {"GITEA_TOKEN": token, "GITEA_WEBHOOK_SECRET": SECRET, "AGENT_MODEL_KEY": model.key, "SUDO_USER": "ana"}
        env["GITEA_PASSWORD"] = PASSWORD
        super().__init__(folder, config, None, env)
        self.guides_policy = policy
        (self.path / "policy.toml").write_text(policy.replace("20_000_000", str(TOKENS_PER_ANSWER)))

    def add_webhook(self, url):
        config = {"url": f"{url}/hooks/forge", "content_type": "json", "secret": SECRET}
        self.gitea.admin.post(f"/orgs/{self.owner}/hooks", type="gitea", active=True, config=config, events=["issues"])

    def repository(self, name):
        return f"/repos/{self.owner}/{name}"

    def ask(self, sender, repository, file="README.md"):
        """Gives the Decision."""
        path, before = self.repository(repository), len(self.rows("decisions"))
        self.gitea.user(sender).post(f"{path}/issues", title="A wish", body=f"@agent change {file}")
        return eventually(lambda: len(made := self.rows("decisions")) > before and made[-1])

    def said_by_bot(self, repository, pattern):
        comments = f"{self.repository(repository)}/issues/comments"
        return eventually(
            lambda: re.search(pattern, "\n".join(each["body"] for each in self.gitea.admin.get(comments)))
        )

    def pulls(self, repository):
        return self.gitea.admin.get(f"{self.repository(repository)}/pulls")


def test_the_guide_for_a_company_goes_as_it_says(tmp_path, gitea):
    with AgentModel("the key of the agent's model") as model:
        acme = Company(tmp_path, gitea, model)
        acme("policy", "apply")
        assert [each["message"] for each in acme.rows("doctor") if "@" in each["subject"]] == ["members: 1"] * 3
        with acme.serving() as served:
            acme.add_webhook(served.url)
            a_team_asks_and_another_approves(acme)
            a_second_person_raises_a_limit(acme)
            a_renamed_repository_keeps_its_table(acme)
    acme("verify", "--decisions")


def a_team_asks_and_another_approves(acme):
    assert acme.ask("bea", "api", "infra/db.tf")["outcome"] == "accept"
    line = acme.said_by_bot("api", r"approve [0-9a-f]{7,}")[0]
    assert ("+changed" in acme("diff", "T-1").out, acme.pulls("api")) == (True, [])
    assert acme.ask("bea", "web-shop")["reason"] == "not_admitted"

    acme.gitea.user("pat").post(f"{acme.repository('api')}/issues/1/comments", body=line)

    assert eventually(lambda: acme.pulls("api"))[0]["head"]["sha"].startswith(line.split()[1])
    assert acme.ticket()["mandate"]["team"] == f"@{acme.owner}/backend"


def a_second_person_raises_a_limit(acme):
    assert acme.one("policy", "explain", f"forge:{acme.owner}/web-shop", "carl")["person"]["may_start_work"]
    acme.ask("carl", "web-shop")
    acme.said_by_bot("web-shop", "spending limit is used up")
    assert {each["requester"]: each["tokens"] for each in acme.rows("usage", "--by", "requester")}[
        "carl"
    ] == TOKENS_PER_ANSWER

    (acme.path / "policy.toml").write_text(acme.guides_policy)
    proposal = acme.one("policy", "apply", "--reason", "The shop launches this month.")["policy"]
    assert "second person" in acme("policy", "approve", proposal, status=1).err
    assert (acme.phase("T-2"), acme.pulls("web-shop")) == ("over_budget", [])
    acme.env["SUDO_USER"] = "ben"
    assert proposal[:12] in acme("policy", "proposals").out
    acme("policy", "approve", proposal)

    eventually(lambda: acme.pulls("web-shop"))
    assert {turn["executor"] for turn in acme.ticket("T-2")["turns"]} == {"node"}


def a_renamed_repository_keeps_its_table(acme):
    """Nothing was ever written there, so no message has told the log its first name."""
    acme.gitea.admin.patch(acme.repository("vault"), name="tools")

    decision = acme.ask("bea", "tools")

    assert (decision["place"], decision["table"]) == (f"forge:{acme.owner}/tools", f"{acme.owner}/vault")
    assert decision["reason"] == "not_admitted"
    assert "tools" in acme("status", status=1).out
