"""What a service does with waiting work when a forge's team or the month changes."""

import anyio
import pytest

from eventlog.policy import Policy
from mandated.commands import control
from mandated.commands.policy_changes import ApplyPolicy
from mandated.engine.authority.names import forge_team
from mandated.engine.state import Person
from mandated.home.folder import Home
from mandated.home.toml_files import parse_toml
from mandated.service import teams
from mandated.service.passes import running
from sources.inbox.source import Inbox
from tests.executors.rig import Remote
from tests.service.test_clock import DAY, host  # noqa: F401
from tests.service.test_executors import DONE, metered  # noqa: F401
from tests.support.home import INBOX, POLICY, Mandated, command_executor, message

CHANGE_INFRA = """
import subprocess
subprocess.run("echo big > db.tf && git add . && git commit -qm Grow", shell=True, check=True)
call(tool="report", status="ready", summary="Grown.", pull_request={"title": "Grow"})
"""


@pytest.fixture
def members(monkeypatch):
    """The inbox stands in for a forge, whose only team has these members."""
    members = {"7": "carol"}

    async def team_members(self, team):
        return dict(members)

    monkeypatch.setattr(Inbox, "team_members", team_members)
    return members


def with_team(folder, config, line, env=None):
    """It goes past the check that refuses a forge's team for an inbox."""
    mandated = Mandated(folder, config, None, env)
    home, policy = Home(mandated.path), parse_toml(POLICY + line, Policy, "test")
    control.send(home, ApplyPolicy(policy=policy, origin="file", person=Person("mei")))
    home.close()
    return mandated


@pytest.mark.parametrize("change", ["month", "team"])
def test_a_running_service_ends_a_spending_hold(tmp_path, monkeypatch, members, metered, host, change):  # noqa: F811
    monkeypatch.setenv("K", "the-model-key")
    script = "if turn['inputs']: " + DONE + "else:\n    ask(); import time; time.sleep(60)"
    mandated = with_team(tmp_path, metered(script), 'spending.all = { who = ["@acme/web"], tokens_per_month = 100 }')
    mandated.ingest(message(1, 1, "carol", "@agent fix it", sender_id=7))

    async def work(context):
        async with running(context.writer, context.installation, patient=False) as service:
            await service.run_until_idle()
            assert await context.writer.submit(lambda state: state.tickets["T-1"].phase) == "over_budget"
            if change == "month":
                host.off = 31 * DAY
            else:
                members.clear()
                context.writer.applies += 1
            await service.run_until_idle()

    with control.own_writer(Home(mandated.path)) as context:
        anyio.run(work, context)
    assert mandated.ticket()["outcome"] == "completed"


def test_an_approver_who_left_the_team_while_the_service_was_down_releases_nothing(tmp_path, monkeypatch, members):
    remote = Remote(tmp_path)
    config = f'{INBOX}repository = "{remote.url}"\n{command_executor(CHANGE_INFRA, tmp_path)}'
    mandated = with_team(tmp_path, config, 'approvals.infra = { paths = ["*.tf"], by = ["@acme/web"] }')
    mandated.run(message(1, 1, "alice", "@agent grow it"))
    members.clear()
    mandated.ingest(message(2, 1, "carol", mandated.ticket()["held"]["line"], sender_id=7))
    record = teams.record_reading

    async def work(context):
        async def slow_forge(*arguments):
            # It answers only after all that the service has started meanwhile.
            while await context.writer.submit(lambda _: "T-1" in service._jobs):
                await anyio.sleep(0.02)
            await record(*arguments)

        monkeypatch.setattr(teams, "record_reading", slow_forge)
        async with running(context.writer, context.installation, patient=False) as service:
            await service.run_until_idle()

    with control.own_writer(Home(mandated.path)) as context:
        anyio.run(work, context)
    assert (mandated.phase(), remote.branches()) == ("awaiting_approval", ["trunk"])


def test_a_source_is_not_polled_before_its_teams_are_read(tmp_path, monkeypatch, members):
    mandated, seen = with_team(tmp_path, INBOX, 'places.web.allow = ["@acme/web"]'), []

    async def work(context):
        async def listen(self, intake):
            seen.append(await context.writer.submit(lambda state: forge_team(state, "inbox", "@acme/web")))
            until_polled.cancel()

        monkeypatch.setattr(Inbox, "listen", listen)
        async with running(context.writer, context.installation, patient=False) as service:
            with anyio.CancelScope() as until_polled:
                await service.run_forever()

    with control.own_writer(Home(mandated.path)) as context:
        anyio.run(work, context)
    assert seen[0].members == members


def test_a_limit_holds_again_once_a_clock_that_jumped_is_put_right(tmp_path, monkeypatch, metered, host):  # noqa: F811
    monkeypatch.setenv("K", "the-model-key")
    policy = POLICY + "spending.all = { tokens_per_month = 100 }"
    mandated = Mandated(tmp_path, metered("ask(); import time; time.sleep(60)"), policy)
    mandated.run(message(1, 1, "alice", "@agent fix it"))
    month = mandated.one("usage")["month"]
    host.off = 400 * DAY
    mandated("stop", "T-1")
    host.off = 0

    mandated.run(message(2, 2, "alice", "@agent fix that"))

    assert mandated.ticket("T-2")["phase"] == "over_budget"
    assert "turn.started" not in [each["type"] for each in mandated.rows("log") if each["data"].get("ticket") == "T-2"]
    assert month in mandated("status", status=None).out


@pytest.mark.parametrize("known_before", [False, True])
def test_a_members_stop_from_before_the_team_was_read_counts(tmp_path, members, known_before):
    mandated = with_team(tmp_path, INBOX, 'places.web.allow = ["alice", "@acme/web"]')
    if known_before:
        members.clear()
        mandated.run()
        members["7"] = "carol"
    said = [("alice", "@agent fix it", 1), ("mallory", "stop", 9), ("carol", "stop", 7)]

    mandated.run(*(message(n, 1, who, text, sender_id=id, place="web") for n, (who, text, id) in enumerate(said, 1)))

    latest = {each["trigger"]: each["reason"] for each in mandated.rows("decisions")}
    assert latest == {"inbox:1": "withdrawn", "inbox:2": "not_admitted", "inbox:3": "nothing_to_stop"}
    mandated("verify", "--decisions")
