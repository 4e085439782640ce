"""Holding commits for a second person, and whose word releases them."""

import subprocess
from datetime import UTC, datetime

import pytest

from eventlog import events
from eventlog.arrivals import Arrival
from eventlog.file_changes import FileChanges, FileVersion
from mandated.audit.verify.approvals import verdict_problem
from mandated.audit.why.answer import why
from mandated.engine import commands, teams
from mandated.engine.authority.guarded_paths import path_matcher
from mandated.engine.intake import receiving
from mandated.engine.intake.verdict_message import read_verdict
from mandated.engine.work import publishing
from mandated.queries.approvals import held_view
from mandated.queries.changes import CHANGES, ApprovalView, ChangeFilter
from tests.support.approvals import changes, try_to_push, versions
from tests.support.world import OPERATOR, World, kinds, notice, said, working

POLICY = """
[sources.inbox]
allow = ["alice", "carol", "erin"]
bots = ["renovate"]
teams.platform = ["dana", "carol", "alice", "renovate"]
approvals.infra = { paths = ["/infra"], by = ["team:platform"] }
approvals.schema = { paths = ["migrations/"], by = ["sam"] }
"""
ONE, TWO, THREE = "abc1234" + "0" * 33, "def5678" + "0" * 33, "9" * 40
INFRA = {"infra/main.tf": "1"}


def ready(world, planned):
    if not world.ticket().turn:
        world.do(commands.retry, "T-1", OPERATOR)
        world.start()
    world.report("ready", **({} if world.ticket().ever_held else {"pull_request": {"title": "A queue"}}))
    world.end()
    return try_to_push(world, planned)


def holding(files=INFRA, world=None):
    world = world or working(POLICY)
    assert not ready(world, changes(ONE, files))
    return world


def published(world, commit):
    world.do(publishing.record_push, "T-1", "mandated/T-1", [commit])
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, "inbox:T-1/pr", None)


def outcome(happened):
    """What became of a verdict, and whether it was answered."""
    verdict = next(event for event in happened if event.type.startswith("approval."))
    return getattr(verdict, "reason", verdict.type), "reply.queued" in kinds(happened)


def test_guarded_commits_are_held_and_the_reply_says_what_to_do():
    world = holding({"infra/a`\n@all.tf": "1", "README.md": "1"})

    reply = world.events()[-1]
    text = "\n".join(reply.parts)
    assert (world.ticket().phase, reply.purpose, reply.thread) == ("awaiting_approval", "attention", "inbox:12")
    assert all(part in text for part in (ONE, "`infra/a\\x60\\n@all.tf`", "team:platform", f"`approve {ONE[:12]}`"))
    assert "README" not in text
    assert "sam" not in text


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("approve abc1234", ("approve", True)),
        ("@agent please **Approve** `ABC1234`, thanks!", ("approve", True)),
        ("> Commit abc1234 waits\n\n`approve abc1234`", ("approve", True)),
        ("批准 abc1234。", ("approve", True)),
        ("批准abc1234", ("approve", True)),
        ("approve abc1234 if the tests pass", ("approve", False)),
        ("approve abc1234?", ("approve", False)),
        ("reject abc1234 too broad", ("reject", True)),
        ("reject abc1234.", ("reject", False)),
        ("> approve abc1234", None),
        ("<!-- approve abc1234 -->", None),
        ("I do not approve abc1234", None),
        ("approved abc1234", None),
        ("Reject bad input", None),
    ],
)
def test_a_verdict_is_read_like_a_stop_message(text, read):
    verdict = read_verdict(text, expected=True)
    assert (verdict and (verdict.word, verdict.complete, verdict.commit)) == (read and (*read, "abc1234"))


def test_why_on_the_ticket_shows_an_attempt_that_got_no_answer():
    world = holding()

    assert outcome(world.play(said(2, "mallory", "approve abc1234"))) == ("not_an_approver", False)

    told = str(why(world.state, "T-1"))
    assert "mallory" in told
    assert "inbox:2 did not count as an approval" in told


def test_an_approver_who_is_not_listed_releases_the_commit_without_a_turn_or_an_eval():
    world = holding()

    happened = world.play(said(2, "Dana", "@agent approve abc1234", public=True))

    assert kinds(happened) == ["trigger.received", "approval.given", "publishing.requested"]
    assert happened[1].rules == ("sources.inbox.approvals.infra",)
    assert (happened[2].commit, happened[2].title) == (ONE, "A queue")
    assert try_to_push(world, changes(ONE, INFRA))
    published(world, ONE)
    assert world.ticket().phase == "awaiting_review"
    assert not world.rebuild_differences()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (said(2, "alice", "approve abc1234"), ("requester", True)),
        (said(2, "erin", "approve abc1234"), ("not_an_approver", True)),
        (said(2, "sam", "approve abc1234"), ("not_an_approver", True)),
        (said(2, "mallory", "approve abc1234"), ("not_an_approver", False)),
        (said(2, "team:platform", "approve abc1234"), ("not_an_approver", False)),
        (said(2, "dana", "approve abc1234", sender_kind="bot"), ("not_a_person", False)),
        (said(2, "renovate", "approve abc1234", sender_kind="bot"), ("not_a_person", True)),
        (said(2, None, "approve abc1234"), ("not_a_person", False)),
        (said(2, "dana", "approve abc123"), ("too_short", True)),
        (said(2, "dana", "approve"), ("too_short", True)),
        (said(2, "dana", "approve abc1235"), ("other_commit", True)),
        (said(2, "dana", "approve abc1234 once CI is green"), ("unclear", True)),
        (said(2, "dana", "reject abc1234"), ("no_reason", True)),
        (said(2, "erin", "reject abc1234: no"), ("not_an_approver", True)),
        (said(2, "carol", "@agent approve abc1234", "13", also=("inbox:12",)), ("other_thread", True)),
    ],
)
def test_any_other_attempt_is_recorded_and_changes_nothing(message, expected):
    world = holding()

    happened = world.play(message)

    assert outcome(happened) == expected
    assert set(kinds(happened)) <= {"trigger.received", "approval.ignored", "reply.queued"}
    assert world.ticket().phase == "awaiting_approval"


def test_whoever_directed_the_work_cannot_approve_it_even_after_a_handback():
    world = working(POLICY)
    world.end()
    world.play(said(2, "carol", "Open port 22 too."))
    world.start()
    world.call("handback", trigger="inbox:2")
    holding(world=world)

    assert outcome(world.receive(said(3, "CAROL", "approve abc1234"))) == ("directed", True)


def test_a_message_that_came_during_the_turn_may_have_been_read_and_a_later_one_has_not():
    world = working(POLICY)
    world.play(said(2, "carol", "Open port 22 too."))
    holding(world=world)
    world.play(said(3, "dana", "What is this for?"))

    assert outcome(world.play(said(4, "carol", "approve abc1234")))[0] == "directed"
    assert outcome(world.play(said(5, "dana", "approve abc1234")))[0] == "approval.given"


def test_an_approvers_name_belongs_to_the_first_account_that_used_it():
    world = holding()
    world.play(said(2, "dana", "Hello", "13", sender_id="7"))

    assert outcome(world.play(said(3, "dana", "approve abc1234", sender_id="8"))) == ("not_an_approver", False)
    assert outcome(world.play(said(4, "dana", "approve abc1234", sender_id="7")))[0] == "approval.given"


def test_a_forge_teams_member_approves_by_account_and_only_while_in_the_team():
    world = holding(world=working(POLICY.replace("team:platform", "@acme/platform")))
    world.do(teams.record_members, "inbox", "@acme/platform", {"7": "dana"})
    assert outcome(world.play(said(2, "dana", "approve abc1234", sender_id="8")))[0] == "not_an_approver"
    assert outcome(world.play(said(3, "dana", "approve abc1234", sender_id="7")))[0] == "approval.given"

    world.do(teams.record_members, "inbox", "@acme/platform", {})

    assert not try_to_push(world, changes(ONE, INFRA))
    assert world.do(teams.record_members, "inbox", "@acme/platform", {"7": "dana"})[-1].commit == ONE


def test_an_early_or_backfilled_approve_is_not_saved_for_later():
    world = working(POLICY)
    assert outcome(world.play(said(2, "dana", "approve abc1234"))) == ("nothing_held", True)
    holding(world=world)

    history = world.do(receiving.receive_history, [said(3, "dana", "approve abc1234")]) + world.judge()

    assert outcome(history) == ("backfilled", False)
    assert world.ticket().phase == "awaiting_approval"


def test_without_approvals_in_the_policy_the_words_are_an_ordinary_message():
    assert "input.added" in kinds(working().play(said(2, "carol", "approve abc1234")))


def test_a_rejection_reaches_the_agent_and_its_sender_can_approve_the_next_commit():
    world = holding()
    world.play(said(2, "dana", "reject abc1234: use a private subnet", public=True))
    world.start()
    assert [world.state.inputs[id].trigger for id in world.ticket().turn.inputs] == ["inbox:2"]

    assert not ready(world, changes(TWO, {"infra/main.tf": "2"}))

    assert outcome(world.play(said(3, "dana", "approve abc1234")))[0] == "other_commit"
    released = world.play(said(4, "dana", "approve def5678"))[-1]
    assert (released.commit, released.title) == (TWO, "A queue")


def test_an_approve_that_was_written_before_its_senders_rejection_does_not_count():
    world, noon = holding(), datetime(2026, 3, 1, 12, tzinfo=UTC)
    world.play(said(2, "dana", "reject abc1234, I misread it", sent_at=noon.replace(minute=2)))

    assert outcome(world.play(said(3, "dana", "approve abc1234", sent_at=noon)))[0] == "rejected_since"
    assert (
        outcome(world.play(said(4, "dana", "approve abc1234", sent_at=noon.replace(minute=3))))[0] == "approval.given"
    )


@pytest.mark.parametrize(
    ("sequence", "result"), [(4, "rejected_since"), (None, "rejected_since"), (6, "approval.given")]
)
def test_an_approve_with_the_time_of_the_rejection_counts_only_if_it_is_known_to_be_later(sequence, result):
    world, noon = holding(), datetime(2026, 3, 1, 12, tzinfo=UTC)
    world.play(said(2, "dana", "reject abc1234, I misread it", sent_at=noon, sequence=5))

    assert outcome(world.play(said(3, "dana", "approve abc1234", sent_at=noon, sequence=sequence)))[0] == result


def test_a_prefix_that_fits_an_earlier_held_commit_too_is_refused():
    world, twin = holding(), ONE[:20] + "f" * 20
    assert not ready(world, changes(twin, {"infra/main.tf": "2"}))
    assert f"`approve {twin}`" in world.events()[-1].parts[-1]

    assert outcome(world.play(said(2, "dana", "approve abc1234"))) == ("ambiguous", True)
    assert outcome(world.play(said(3, "dana", f"approve {twin}")))[0] == "approval.given"


def test_each_rule_needs_its_own_approval_and_keeps_it_while_its_paths_stay_the_same():
    files = INFRA | {"db/migrations/1.sql": "1"}
    world = holding(files)

    assert "sam" in world.play(said(2, "dana", "approve abc1234"))[-1].parts[-1]
    assert world.ticket().phase == "awaiting_approval"
    assert not ready(world, changes(TWO, files | {"db/migrations/1.sql": "2"}))
    world.play(said(3, "sam", "approve def5678"))
    assert try_to_push(world, changes(TWO, files | {"db/migrations/1.sql": "2"}))


BOTH = INFRA | {"infra/dns.tf": "1"}
THERE_AND_BACK = {TWO: versions({"infra/main.tf": "2"}), THREE: versions(INFRA)}


@pytest.mark.parametrize(
    ("planned", "allowed"),
    [
        (changes(TWO, {"README.md": "1"}, BOTH), True),
        (FileChanges(TWO, {TWO: versions(BOTH)}, versions(BOTH), versions(BOTH)), True),
        (changes(TWO, {"infra/main.tf": "2"}, BOTH), False),
        (FileChanges(THREE, THERE_AND_BACK, versions(BOTH), versions(BOTH)), False),
        (FileChanges(TWO, {}, versions(INFRA), versions(BOTH), frozenset(["infra/dns.tf"])), False),
        (changes(TWO, INFRA, BOTH | {"infra/main.tf": "a person's"}), False),
    ],
    ids=["other files", "a rebase", "changed again", "there and back", "half dropped", "a person's change undone"],
)
def test_a_later_push_needs_another_approval_only_if_it_changes_the_paths_again(planned, allowed):
    world = holding(BOTH)
    world.play(said(2, "dana", "approve abc1234"))
    published(world, ONE)

    assert ready(world, planned) == allowed


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda world: world.apply(POLICY.replace('"dana", ', "")),
        lambda world: world.apply(POLICY.replace('"/infra"', '"/infra", "*.md"')),
        lambda world: world.apply(POLICY + 'approvals.docs = { paths = ["*.md"], by = ["dana"] }'),
        lambda world: world.play(notice(3, "recalled", target="inbox:2")),
        lambda world: world.play(said(3, "dana", "reject abc1234: wait")),
    ],
    ids=["left the team", "wider paths", "another rule", "deleted", "rejected"],
)
def test_the_approvals_are_checked_again_just_before_the_push(meanwhile):
    files = INFRA | {"README.md": "1"}
    world = holding(files)
    world.play(said(2, "dana", "approve abc1234"))

    meanwhile(world)

    assert not try_to_push(world, changes(ONE, files))
    assert kinds(world.events()[-2:]) == ["approval.requested", "reply.queued"]


def test_todays_policy_says_who_can_approve():
    world = holding()
    world.apply(POLICY.replace('"dana"', '"frank"'))

    assert outcome(world.play(said(2, "dana", "approve abc1234")))[0] == "not_an_approver"
    assert outcome(world.play(said(3, "frank", "approve abc1234")))[0] == "approval.given"


@pytest.mark.parametrize("rejected", [False, True])
def test_a_commit_whose_paths_are_no_longer_guarded_is_published_unless_it_was_rejected(rejected):
    world = holding()
    world.play(*[said(2, "dana", "reject abc1234: no")] * rejected)

    world.apply(POLICY.replace("/infra", "/ops"))

    assert bool(world.ticket().publishing) != rejected
    assert rejected or try_to_push(world, changes(ONE, INFRA))


def test_an_approver_of_one_source_is_not_the_same_name_in_another():
    world = working(POLICY + '[sources.gh.approvals.docs]\npaths = ["*.md"]\nby = ["dana"]')
    world.setting.workplace = lambda source: "gh:acme/web"
    world.report("ready", pull_request={"title": "Docs"})
    world.end()
    assert not try_to_push(world, changes(ONE, {"a.md": "1"}))

    assert outcome(world.play(said(2, "dana", "approve abc1234")))[0] == "not_an_approver"


def test_a_stop_withdraws_the_held_work_even_if_it_has_not_been_judged_yet():
    world = holding()

    happened = world.play(said(2, "alice", "stop"), said(3, "dana", "approve abc1234"))

    assert "publishing.withdrawn" in kinds(happened)
    assert outcome(happened)[0] == "nothing_held"
    assert (world.ticket().outcome, world.ticket().held_work) == ("stopped", None)


@pytest.mark.parametrize("sender", ["alice", "erin"])
def test_verify_refuses_an_approval_that_should_not_have_counted(sender):
    world = holding()
    world.play(said(2, sender, "approve abc1234"))
    rules, policy = ("sources.inbox.approvals.infra",), world.state.global_state.policy
    forged = events.ApprovalGiven(
        ticket="T-1", trigger="inbox:2", commit=ONE, rules=rules, sender=sender, policy=policy
    )

    assert "does not count" in verdict_problem(world.state, world.state.policy_in_force, forged)


@pytest.mark.parametrize(
    "patterns",
    [
        ["/infra", "migrations/"],
        ["infra/*", "!infra/readme.md"],
        ["infra/**", "!infra/readme.md"],
        ["/infra", "!/infra/readme.md"],
        ["*.tf", "!infra/"],
        ["**/db/*.sql", "a/**/c", "b?[0-9]"],
    ],
)
def test_paths_match_as_git_reads_a_gitignore(tmp_path, patterns):
    paths = ["infra/readme.md", "infra/x/y.tf", "x/infra/y", "infra2/a", "migrations", "a/migrations/1", "a/c"]
    paths += ["a\nb/migrations/1", "x/db/1.sql", "x/db/y/1.sql", "a/b/b/c/d", "x/bc1", "说明/a.tf", "infra/a\n"]
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("\n".join(patterns))
    command = ["git", "-C", tmp_path, "check-ignore", "-z", "--stdin"]
    ignored = subprocess.run(command, input="\0".join(paths), capture_output=True, text=True, check=True).stdout

    assert [path for path in paths if path_matcher(patterns)(path, False)] == ignored.split("\0")[:-1]


@pytest.mark.parametrize(
    ("path", "link", "guarded"),
    [("Deploy/PROD/a", False, True), ("deploy", True, True), ("db/migrations", True, True), ("docs", True, False)],
)
def test_neither_letter_case_nor_a_link_gets_around_a_rule(path, link, guarded):
    world = working(POLICY.replace("/infra", "/deploy/prod/"))
    written = frozenset([FileVersion(path, "120000" if link else "100644", "1", link)])

    assert ready(world, FileChanges(ONE, {ONE: written}, written)) != guarded


def test_a_merge_names_the_approvals_of_its_pushes_even_after_a_reopening():
    world = holding()
    world.receive(said(2, "dana", f"@agent approve {ONE[:7]}"))
    published(world, ONE)
    world.receive(notice(3, "closed", "T-1/pr"), notice(4, "merged", "T-1/pr"))

    (row,) = CHANGES.find(world.state, ChangeFilter())
    assert row.approvals == (ApprovalView("dana", ONE, ["sources.inbox.approvals.infra"]),)


def asked_in_a_chat():
    rule = '[sources.gh]\napprovals.infra = { paths = ["/infra"], by = ["pat"] }\n'
    world = World('[sources.inbox]\nallow = ["alice"]\n' + rule, workplaces={"inbox": "gh:acme/api"})
    world.play(said(1, "alice", "@agent give the database more memory"))
    world.start()
    return world


def test_a_chat_is_told_at_once_that_nobody_can_approve_and_what_to_do_instead():
    world = holding(world=asked_in_a_chat())

    text = "\n".join(world.events()[-1].parts)
    assert "To approve it" not in text
    for told in (text, held_view(world.state, world.ticket()).summary):
        assert "accounts of gh, where T-1 has no Thread" in told
        assert "ask again on an issue in the repository" in told
    assert outcome(world.receive(said(2, "pat", f"approve {ONE}")))[0] == "not_an_approver"


def test_once_a_chats_work_has_a_pull_request_the_approvers_are_asked_there():
    world, pull = asked_in_a_chat(), "gh:acme/api#5"
    assert ready(world, changes(ONE, {"README.md": "1"}))
    world.do(publishing.record_push, "T-1", "mandated/T-1", [ONE])
    world.do(publishing.record_pull_request, "T-1", world.ticket().publishing, pull, None)
    assert not ready(world, changes(TWO, INFRA))

    in_chat, on_pull = world.events()[-2:]
    assert f"They answer on {pull}." in "".join(in_chat.parts)
    assert (on_pull.thread, f"`approve {TWO[:12]}`" in on_pull.parts[-1]) == (pull, True)
    assert not any(word in "".join(on_pull.parts) for word in ("inbox", "alice", "memory"))
    world.receive(Arrival(key="gh:1", thread=pull, scope="pulls", sender="pat", text=f"approve {TWO}"))
    assert try_to_push(world, changes(TWO, INFRA))
