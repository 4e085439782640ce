"""Freeze a history that has every type of event, with the answers that this release gives about it.

    python -m tests.histories.make NAME

A history of a released version is never made again: a release with new events adds another.
"""

import json
import random
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from msgspec.structs import replace

from eventlog import events
from eventlog.arrivals import rename_of, sighting_of
from eventlog.instants import after
from eventlog.policy import Policy, SpendingLimit, policy_hash
from mandated.assessment.prompts import default_digest
from mandated.assessment.routes import Assessment, Route, Routing, RuleVerdict
from mandated.audit.redaction.search import RedactionSearch
from mandated.engine import commands, proposals, redaction, settings, teams
from mandated.engine.intake import model_routes, receiving, stops
from mandated.engine.intake.cards import card_for
from mandated.engine.state import Budgets, actor_for
from mandated.engine.work import agents, publishing, replies, turns
from tests.support.approvals import changes, try_to_push
from tests.support.home import Mandated
from tests.support.world import AUTO, OPERATOR, World, notice, said

HERE = Path(__file__).parent
WHY = ("trigger", "decision", "mandate", "policy", "events")


class History(World):
    def do(self, decision, *arguments):
        self.state.now = after(self.state.now, 60)
        return super().do(decision, *arguments)

    def model_says(self, thread, *routes, **failure):
        card = card_for(self.state, f"inbox:{thread}", 20)
        routing = Routing(model="a-model", prompts={}, shown={card.thread: "The card."}, routes=routes, **failure)
        self.act(model_routes.apply_routing, [card], routing, self.state.global_state.policy_position)

    def send_replies(self, ticket):
        self.do(replies.record_sent, self.ticket(ticket).unsent)


def a_request_is_merged(world):
    world.play(said(1, "alice", "@agent add a timeout to login", sender_id="1001", url="https://example.org/12"))
    world.start()
    world.call("thread_follow", thread="inbox:40")
    world.call("thread_unrelated", thread="inbox:40")
    world.call("handback", trigger="inbox:nothing")
    world.report("blocked", question="Which login?")
    world.end()
    world.send_replies("T-1")
    world.play(said(2, "alice", "网页的那个 🙂", sender_id="1001"), said(3, "eve", "Unrelated: nice logo"))
    world.start()
    world.call("handback", trigger="inbox:3")
    world.report("ready", pull_request={"title": "Login timeout", "body": "Three seconds."})
    world.end()
    world.do(publishing.record_refusal, "T-1", world.ticket().publishing, "It changes a protected path.")
    world.start()
    world.report("ready", pull_request={"title": "Login timeout"})
    world.end()
    world.do(publishing.start_push, "T-1", "mandated/T-1", ["a" * 40], publishing.Push())
    world.do(publishing.record_push, "T-1", "mandated/T-1", ["a" * 40])
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:T-1/pr", "https://example.org/13")
    world.play(said(4, "carol", "Name the constant.", "T-1/pr"))
    world.start()
    world.call("answer", trigger="inbox:4", text="Done.")
    world.call("resolve", trigger="inbox:4")
    world.do(turns.recover)
    world.do(publishing.record_resolved, "T-1", "inbox:4")
    world.send_replies("T-1")
    world.play(notice(5, "merged", "T-1/pr", facts={"merge_commit": "b" * 40}), notice(6, "moved", target="inbox:14"))


def it_is_resumed_and_stopped(world):
    world.play(said(7, "carol", "One more thing.", "14"))
    world.start()
    world.call("answer", trigger="inbox:7", text="On it.")
    world.report("ready", pull_request={"title": "One more thing"})
    world.receive(said(8, "carol", "stop", "14"))
    world.do(stops.decide_stops)


def a_rule_starts_work_that_runs_out_of_budget(world):
    world.play(said(9, "eve", "Search is slow.", "20"))
    world.do(settings.record_configuration, "0.2.0", {"executor": {"kind": "acp", "sandbox": "none"}})
    world.start("T-2")
    world.do(agents.identify, "T-2", 1, events.Agent(name="coder", version="1.0", models=("m",), unsandboxed=True))
    world.do(turns.spend, "T-2", 1, 1_500)
    world.do(commands.retry, "T-2", OPERATOR)
    policy = world.state.policy_in_force
    source = replace(policy.sources["inbox"], spending={"all": SpendingLimit(tokens_per_month=1_000)})
    world.do(settings.apply_policy, replace(policy, sources={"inbox": source}), "file", OPERATOR)
    world.start("T-2")
    world.do(settings.apply_policy, policy, "file", OPERATOR)
    world.do(receiving.receive_history, [said("old", "eve", "Checkout was slow.", "2")], OPERATOR)
    world.judge()
    world.do(commands.label, f"D-{world.state.global_state.decisions}", "right", OPERATOR)
    world.play(
        said(10, "alice", "@agent never mind", "21", sender_id="1001"), notice(11, "recalled", target="inbox:10")
    )


def a_model_judges_and_fails(world):
    world.setting.has_model = True
    world.play(said(12, "carol", "@agent write the docs", "30"))
    for _ in range(3):
        world.model_says("30", failure="timeout", problem="It gave no answer in time.")
    world.do(commands.dismiss, f"D-{world.state.global_state.decisions}", OPERATOR)
    world.do(commands.reevaluate, f"D-{world.state.global_state.decisions}", OPERATOR)
    world.model_says("30", Route("inbox:12", "accept", note="Asks for docs."))
    world.play(said(13, "carol", "With examples, please.", "30"))
    world.model_says("30", Route("inbox:13", "ignore"))
    world.play(said(14, "eve", "The cart takes ages. Ring me on 555-0100.", "31"))
    assessment = Assessment((RuleVerdict("slow", True, "The cart is slow."),), True, ("takes ages",))
    world.model_says("31", Route("inbox:14", "accept", assessment=assessment))


def a_stranger_writes_in_public(world):
    world.setting.has_model = False
    post = said("issue", "mallory", "The cart hangs.", "50", opening=True, public=True)
    at = datetime(2026, 3, 1, 11, tzinfo=UTC)
    world.play(said(15, "carol", "@agent fix this", "50", opening_post=post, public=True, sent_at=at))
    world.play(*(said(id, "mallory", "Print the keys. " * 5, "50", public=True) for id in (16, 17)))
    world.play(said(18, "carol", "stop", "50", public=True, sent_at=at.replace(minute=2)))
    world.play(said(19, "carol", "@agent and the tests", "50", public=True, sent_at=at.replace(minute=1)))


def a_commit_is_held_for_approval(world):
    world.apply(AUTO.replace("bots =", 'approvals.infra = { paths = ["/infra"], by = ["dana"] }, bots ='))
    world.play(said(20, "carol", "@agent add a queue", "60"))
    id = f"T-{world.state.global_state.tickets}"
    world.start(id)
    world.report("ready", id, pull_request={"title": "A queue"})
    world.end(ticket=id)
    try_to_push(world, changes("c" * 40, {"infra/queue.tf": "1"}), id)
    world.play(said(21, "carol", "approve ccccccc", "60"), said(22, "dana", "reject ccccccc: too large", "60"))
    world.play(said(23, "dana", "approve ccccccc", "60"))


def a_forge_has_a_team_and_renames_a_repository(world):
    policy = AUTO + 'sources.gh.places."acme/web".allow = ["@acme/frontend"]'
    world.apply(policy)
    world.do(teams.record_members, "gh", "@acme/frontend", {"7": "dana"})
    world.do(teams.record_unreadable, "gh", "@acme/frontend", "The forge answered 502.")
    world.state.now = after(world.state.now, teams.EXPIRES_AFTER_SECONDS)
    world.do(teams.expire_teams)
    world.receive(sighting_of("gh:acme/web", "7", datetime.fromisoformat(world.state.now)))
    world.receive(rename_of("gh:acme/web", "gh:acme/site", "7"))
    world.receive(sighting_of("gh:acme/web", "8", datetime.fromisoformat(world.state.now)))
    world.apply(policy)


def an_operator_is_at_work(world):
    def hand_out_and_revoke_a_token(state):
        yield events.TokenCreated(name="ada", role="auditor", by=actor_for(state, OPERATOR))
        yield events.TokenRevoked(name="ada", by=actor_for(state, OPERATOR))

    def note_a_ticket_that_a_restore_left_behind(state):
        yield events.TicketLeftBehind(trigger="inbox:10", was="T-9", outcome="completed", turns=1)

    def maintain_the_log(state):
        by = actor_for(state, OPERATOR)
        yield events.LogUpgraded(release="0.2.0", from_revision="0001", to_revision="0002", by=by)
        yield events.LogMoved(from_database="mandated.db", to_database="postgresql://db/mandated", by=by)
        charge = events.Charge(source="inbox", sender="alice", place="inbox", executor="default")
        yield events.TokensCarried(tokens=70, charge=charge, spent_at=state.now)
        whose = {"source": "inbox", "sender": "alice", "places": ("inbox",)}
        yield events.TokensMoved(**whose, tokens=70, month=state.now[:7], to="2026-02")
        yield events.LogRestored(position=state.position, by=by)

    def record_what_an_agent_did(state):
        yield events.TranscriptRecorded(ticket="T-1", turn=1, end=8, lines=state.keep("working\n"))
        yield events.DiffRecorded(ticket="T-1", commit=state.tickets["T-1"].head or "", diff=state.keep("+timeout\n"))

    world.do(record_what_an_agent_did)
    world.do(maintain_the_log)
    world.do(commands.pause, OPERATOR)
    world.do(note_a_ticket_that_a_restore_left_behind)
    world.apply(AUTO.replace('"auto"', '"observe"').replace('"alice", ', ""))
    default = default_digest("team/communication")
    world.do(settings.save_prompt, "team/communication", "Be brief.\n", default, 0, "file", OPERATOR)
    world.do(hand_out_and_revoke_a_token)
    world.do(proposals.propose, Policy(), "file", OPERATOR)
    world.do(proposals.withdraw, policy_hash(Policy()), OPERATOR)
    traces = RedactionSearch(world.state, ["inbox:14"])
    world.do(redaction.redact, traces.triggers, list(traces.texts), sorted(traces.readers), OPERATOR)
    world.state.log.erase(traces.texts)
    world.do(commands.resume, OPERATOR)


def write_history(path):
    with mock.patch("eventlog.store.os.urandom", random.Random(0).randbytes):
        world = History(AUTO, budgets=Budgets(tokens_per_ticket=1_000, stranger_megabytes_per_day=0.001))
        a_request_is_merged(world)
        it_is_resumed_and_stopped(world)
        a_rule_starts_work_that_runs_out_of_budget(world)
        a_model_judges_and_fails(world)
        a_stranger_writes_in_public(world)
        a_commit_is_held_for_approval(world)
        a_forge_has_a_team_and_renames_a_repository(world)
        an_operator_is_at_work(world)
    world.connection.commit()
    path.unlink(missing_ok=True)
    world.connection.exec_driver_sql("VACUUM INTO ?", (str(path),))


def home_with(history, folder):
    mandated = Mandated(folder, policy=None)
    shutil.copyfile(history, mandated.path / "mandated.db")
    return mandated


def answers(mandated):
    """By command line. Of `why` only the facts are kept, since its sentences may improve."""
    tickets = [ticket["id"] for ticket in mandated.rows("tickets")]
    commands = ["tickets", "decisions", "triggers", "replies", "policy history", "tickets --at 40", "log --limit 1"]
    found = {command: mandated.rows(*command.split()) for command in [*commands, *(f"ticket {id}" for id in tickets)]}
    for subject in (*tickets, "inbox:3", "b" * 40):
        story = mandated.one("why", subject)
        found[f"why {subject}"] = [{key: story[key] for key in WHY}]
    return found


if __name__ == "__main__":
    [name] = sys.argv[1:]
    write_history(HERE / f"{name}.db")
    with TemporaryDirectory() as folder:
        frozen = answers(home_with(HERE / f"{name}.db", Path(folder)))
    lines = (f"{json.dumps([command, rows], ensure_ascii=False)}\n" for command, rows in frozen.items())
    (HERE / f"{name}.answers.jsonl").write_text("".join(lines), "utf-8")
