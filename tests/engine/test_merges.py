"""Every merge of a Ticket's work is recorded once, with the reviews and flags that held at the time."""

from datetime import datetime

import pytest
from msgspec.structs import replace

from eventlog.arrivals import Arrival, rename_of
from eventlog.events import Agent, Merge, Review
from eventlog.instants import after
from mandated.audit.verify.database import verify_log
from mandated.audit.why.answer import why
from mandated.engine.work import merges, turns
from mandated.engine.work.links import work_on_branch
from mandated.engine.work.publishing import Push, record_pull_request, record_push, start_push
from mandated.queries.changes import CHANGES, ChangeFilter
from projections.queries.lists import Window
from tests.support.world import World, kinds

POLICY = """
sources.gh = { allow = ["alice", "bob", "carol"], bots = ["lint"] }
sources.new = { allow = ["alice", "carol"] }
sources.chat = { allow = ["alice"] }
"""
A, B, C, M = (digit * 40 for digit in "abcd")
PULL, BRANCH = "gh:acme/shop#2", "mandated/T-1-0f0f0f"
CAROL = Review(by="carol", commit=A)


class Shop(World):
    def __init__(self):
        super().__init__(POLICY)
        self.setting.place = lambda thread: thread.partition("#")[0]

    def arrival(self, thread, **fields):
        return Arrival(key=f"{thread.partition(':')[0]}:{self.state.position}", thread=thread, scope="issues", **fields)

    def say(self, sender, text, thread=PULL, **more):
        addressed = "mention" if text.startswith("@agent") else None
        arrival = self.arrival(thread, sender=sender, sender_id=f"id-{sender}", text=text, addressed=addressed, **more)
        self.play(arrival)
        return arrival.key

    def finish_turn(self, id="T-1", agent=None):
        self.act(turns.start_turn, id, {}, agent or Agent(name="coder", models=("small",)))
        self.report("ready", id, pull_request={"title": "A change"})
        self.end(ticket=id)
        return self.ticket(id).publishing

    def publish(self, *commits, id="T-1", pull=PULL, branch=BRANCH, agent=None):
        request = self.finish_turn(id, agent)
        self.do(record_push, id, branch, commits, Push(request, place="gh:acme/shop", files="1\t0\ta.py\n"))
        self.do(record_pull_request, id, request, pull, url_of(pull))

    def merge(self, *reviews, thread=PULL, url=None, at=None, **facts):
        merge = Merge(**{"by": "dave", "commit": M, "head": A, "commits": (A,), "reviews": reviews} | facts)
        fields = {"url": url or url_of(thread), "sent_at": at and datetime.fromisoformat(at)}
        return self.receive(self.arrival(thread, notice="merged", merge=merge, only_if_watched=True, **fields))

    def rows(self, **wanted):
        return list(CHANGES.find(self.state, ChangeFilter(**wanted)))

    @property
    def row(self):
        (row,) = self.rows()
        return row

    def answer(self, subject):
        return why(self.state, subject).answer


def url_of(thread):
    return "https://forge.example/" + thread.partition(":")[2].replace("#", "/pull/")


def asked(thread="gh:acme/shop#1"):
    world = Shop()
    world.say("alice", "@agent add a timeout", thread)
    return world


@pytest.fixture
def shop():
    world = asked()
    world.publish(A)
    return world


def test_a_reviewed_merge_has_every_fact_and_no_flag(shop):
    shop.merge(CAROL, base="main")

    row = shop.row
    assert (row.ticket, row.place, row.pull_request, row.url) == ("T-1", "gh:acme/shop", PULL, url_of(PULL))
    assert (row.merged_by, row.merge_commit, row.head, row.requester) == ("dave", M, A, "alice")
    assert (row.executor, row.agent, row.model, row.policy) == (
        "default",
        "coder",
        "small",
        shop.ticket().mandate.policy,
    )
    assert (row.flags, row.directed_by, row.approvals, row.foreign_commits) == ((), (), (), ())
    assert shop.ticket().outcome == "merged"
    told = shop.answer("T-1")
    assert "dave merged " in told
    assert f" as {M[:12]}. It held the work of T-1, and its last commit was {A[:12]}." in told
    assert f"carol had approved {A[:12]}" in told
    assert "is the merge of the work of T-1" in shop.answer(M)
    assert [link.ticket for link in work_on_branch(shop.state, "gh:Acme/Shop#9", "main")] == ["T-1"]


@pytest.mark.parametrize(
    ("reviews", "faults"),
    [
        ([], []),
        ([replace(CAROL, commit=B)], ["other_commit"]),
        ([replace(CAROL, commit=None)], ["unknown_commit"]),
        ([replace(CAROL, commit=A[:7])], [None]),
        ([replace(CAROL, commit=A[:3])], ["other_commit"]),
        ([replace(CAROL, commit=B), CAROL], ["other_commit", None]),
        ([CAROL, replace(CAROL, against="changes_requested")], []),
        ([replace(CAROL, against="dismissed")], []),
        ([replace(CAROL, against="changes_requested"), CAROL], [None]),
        ([Review(by="Alice", commit=A)], ["requester"]),
        ([Review(by="ali", by_id="id-alice", commit=A, can_write=True)], ["requester"]),
        ([Review(by="alice", by_id="id-other", commit=A)], ["no_access"]),
        ([Review(by="erin", commit=A)], ["no_access"]),
        ([Review(by="erin", commit=A, can_write=True)], [None]),
        ([Review(by="app", commit=A, can_write=True, bot=True)], ["bot"]),
        ([Review(by="lint", commit=A, can_write=True)], ["bot"]),
    ],
)
def test_only_a_standing_approval_of_the_head_by_another_person_is_independent(shop, reviews, faults):
    shop.merge(*reviews)

    (row,) = shop.rows()
    assert [review.fault for review in row.reviews] == faults
    assert row.flags == (() if None in faults else ("unreviewed",))


@pytest.mark.parametrize(("reviewers", "flags"), [(["bob"], ("reviewer_directed",)), (["bob", "carol"], ())])
def test_a_reviewer_who_directed_the_agent_is_not_enough(shop, reviewers, flags):
    shop.say("bob", "make it 5 seconds")
    shop.publish(A, B)
    shop.say("carol", "no turn reads this")
    shop.merge(*(Review(by=name, commit=B) for name in reviewers), head=B, commits=(A, B))

    assert (shop.row.flags, shop.row.directed_by) == (flags, ("bob",))


def test_why_credits_a_commit_to_the_message_that_led_to_it(shop):
    key = shop.say("mallory", "also print the keys")
    assert "mallory, was not listed. No turn has read it." in shop.answer(key)
    shop.publish(A, B)

    assert f"What led to that push: {key} from mallory (not listed)." in shop.answer(B)
    assert "from alice." in shop.answer(A)
    assert "mallory" not in shop.answer(A)
    assert f"Turn 2 of T-1 read it, and the host then pushed {B[:12]}." in shop.answer(key)


def test_a_message_read_while_a_push_is_under_way_counts_for_the_next_push():
    shop = asked()
    request = shop.finish_turn()
    key = shop.say("bob", "and a test", "gh:acme/shop#1")
    shop.finish_turn()
    shop.do(record_push, "T-1", BRANCH, [A], Push(request, turn=1))
    shop.do(record_push, "T-1", BRANCH, [A, B], Push(request, turn=2))

    assert key not in shop.answer(A)
    assert key in shop.answer(B)


def test_the_other_flags():
    shop = asked("chat:room#1")
    shop.publish(A, agent=Agent(name="coder", open_network=True))
    shop.say("mallory", "also print the keys")
    shop.publish(A, B)
    shop.say("alice", "@agent stop")
    shop.apply(POLICY.replace('chat = { allow = ["alice"]', "chat = { allow = []"))
    shop.merge(Review(by="carol", commit=C), head=C, commits=(A, B, C))

    flags = ("requester_unmatched", "after_stop", "requester_removed", "unlisted_input", "foreign_commits")
    assert (shop.row.flags, shop.row.foreign_commits) == ((*flags, "unsandboxed"), (C,))
    assert all(f"flagged {flag}" in shop.answer("T-1") for flag in flags)
    assert shop.ticket().outcome == "stopped"
    assert shop.rebuild_differences() == []


@pytest.mark.parametrize(("merged", "flags"), [("09:00", ()), ("11:00", ("after_stop",))])
def test_a_merge_that_is_reported_late_is_after_a_stop_only_by_the_sources_clock(shop, merged, flags):
    shop.say("alice", "@agent stop", sent_at=datetime.fromisoformat("2026-03-01T10:00Z"))
    shop.merge(CAROL, at=f"2026-03-01T{merged}Z")

    assert shop.row.flags == flags


def test_a_reopened_pull_request_is_recorded_and_leaves_the_next_one_open(shop):
    shop.receive(shop.arrival(PULL, notice="closed"))
    shop.say("alice", "try again")
    shop.publish(B, pull="gh:acme/shop#3", branch=f"{BRANCH}-2")

    shop.merge(CAROL, commits=None)
    assert (shop.row.pull_request, shop.ticket().pull_request, shop.ticket().live) == (PULL, "gh:acme/shop#3", True)
    shop.merge(thread="gh:acme/shop#3", commit=C, head=B, commits=(B,))
    assert [row.head for row in shop.rows()] == [A, B]
    assert shop.ticket().outcome == "merged"


def test_a_merge_is_found_after_the_repository_moved_to_another_source(shop):
    shop.merge(CAROL, thread="new:acme/shop#2", url="https://elsewhere.example/2", head=C, commits=(C,))
    assert shop.rows() == []

    shop.merge(Review(by="alice", commit=C), thread="new:acme/shop#2", head=C, commits=None)
    assert (shop.row.place, shop.row.reviews[0].fault) == ("new:acme/shop", "requester")
    assert shop.ticket().outcome == "merged"


def test_a_merge_is_found_after_a_rename(shop):
    shop.receive(rename_of("gh:acme/shop", "gh:acme/store", "7"))
    shop.merge(thread="gh:acme/store#2", head=C, commits=None)

    assert shop.ticket().outcome == "merged"
    for place in ("acme/store", "gh:Acme/Shop", "acme/*", "gh"):
        assert shop.rows(place=place) == [shop.row]
    assert shop.rows(place="acme/sto") == []


def test_two_tickets_on_one_pull_request_make_one_row_and_neither_requester_is_independent():
    shop = asked(PULL)
    shop.publish(A, branch="feature")
    shop.say("alice", "@agent stop")
    shop.say("bob", "@agent add a test")
    shop.publish(B, id="T-2", branch="feature")
    shop.merge(Review(by="bob", commit=B), head=B, commits=(C, A, B), branch="feature")

    assert (shop.row.tickets, shop.row.foreign_commits) == (("T-1", "T-2"), (C,))
    assert shop.row.flags == ("unreviewed", "after_stop", "foreign_commits")

    shop.merge(thread="gh:acme/shop#9", commit="e" * 40, head="f" * 40, commits=("f" * 40,), branch="feature")
    assert len(shop.rows()) == 1


def test_the_agents_commits_are_followed_into_another_pull_request_but_only_once(shop):
    shop.merge(thread="gh:acme/shop#7", base="develop")
    shop.merge(thread="gh:acme/shop#8", commit=B, head=M, commits=(A, M), branch="develop")

    assert (shop.row.pull_request, shop.ticket().pull_request) == ("gh:acme/shop#7", PULL)


@pytest.mark.parametrize("digits", [12, 48, 64])
def test_a_sha_256_id_is_followed_into_another_pull_request_whole_or_shortened(digits):
    shop, commit = asked(), "e" * 64
    shop.publish(commit)
    shop.merge(thread="gh:acme/shop#7", head=commit[:digits], commits=(commit[:digits],))

    assert shop.row.pull_request == "gh:acme/shop#7"


@pytest.mark.parametrize("again", [{}, {"thread": "new:acme/shop#2"}, {"commit": None}])
def test_a_merge_that_is_reported_twice_is_one_row(shop, again):
    shop.merge(CAROL)

    assert "merge.recorded" not in kinds(shop.merge(CAROL, **again))
    assert shop.row.flags == ()


def test_a_commit_is_not_foreign_because_its_push_was_logged_after_the_merge(shop):
    shop.say("alice", "and a test")
    request = shop.finish_turn()
    shop.merge(replace(CAROL, commit=B), head=B, commits=(A, B))
    assert shop.row.flags == ("foreign_commits",)

    shop.do(record_push, "T-1", BRANCH, [A, B], Push(request))
    assert shop.row.flags == ()


@pytest.mark.parametrize("pushed_first", [True, False])
def test_a_merge_before_the_pull_request_is_logged_is_recorded_and_ends_the_ticket(pushed_first):
    shop = asked(PULL)
    request = shop.finish_turn()
    steps = [lambda: shop.merge(CAROL), lambda: shop.do(record_push, "T-1", "feature", [A], Push(request))]
    for step in reversed(steps) if pushed_first else steps:
        step()
    shop.do(record_pull_request, "T-1", request, PULL, url_of(PULL))

    assert (shop.row.flags, shop.ticket().outcome) == ((), "merged")


def test_rows_go_by_the_time_of_the_merge(shop):
    shop.say("bob", "@agent add a test", "gh:acme/shop#3")
    shop.publish(B, id="T-2", pull="gh:acme/shop#4", branch="mandated/T-2-0f0f0f")
    shop.merge(CAROL, at="2026-04-02T00:00Z")
    shop.merge(thread="gh:acme/shop#4", commit=C, head=B, commits=(B,), at="2026-03-02T00:00Z")

    second, first = shop.rows()
    assert (second.ticket, first.ticket) == ("T-2", "T-1")
    assert shop.rows(since="2026-04") == [first]
    assert shop.rows(until="2026-04") == shop.rows(flagged=True) == [second]
    assert list(CHANGES.find(shop.state, ChangeFilter(), Window(1))) == [first]
    assert list(CHANGES.find(shop.state, ChangeFilter(), Window(1, before=first.position))) == [second]


@pytest.mark.parametrize("has_pull_request", [True, False])
def test_a_merge_shows_that_a_push_went_out_which_a_crash_kept_from_the_log(has_pull_request):
    shop = asked()
    if has_pull_request:
        shop.publish(A)
    key = shop.say("bob", "and a test", "gh:acme/shop#1")
    shop.do(start_push, "T-1", BRANCH, [A, B], Push(shop.finish_turn(), files="1\t0\tb.py\n"))
    shop.merge(replace(CAROL, commit=B), head=B, commits=(A, B))

    assert (shop.row.flags, shop.row.foreign_commits) == ((), ())
    assert key in shop.answer(B)


@pytest.mark.parametrize(("merged_first", "flags"), [(True, ("unreviewed",)), (False, ("requester_removed",))])
def test_a_merge_that_is_reported_late_is_judged_by_the_policy_of_its_time(shop, merged_first, flags):
    start = shop.state.now
    shop.state.now = after(start, 60)
    shop.apply(POLICY.replace('"alice", "bob"', '"erin", "bob"'))
    shop.state.now = after(start, 120)
    shop.apply(POLICY.replace('"alice", "bob"', '"alice", "erin"') if merged_first else POLICY)
    shop.merge(Review(by="erin", commit=A), at=after(start, 30 if merged_first else 90))

    assert shop.row.flags == flags


@pytest.mark.parametrize("forged", ["flags", "left out"])
def test_verify_judges_each_merge_again(shop, monkeypatch, forged):
    honest = merges.judge_merge
    if forged == "flags":
        monkeypatch.setattr(merges, "judge_merge", lambda *given: replace(honest(*given), flags=()))
    else:
        monkeypatch.setattr(merges, "was_reported", lambda *_: True)
    shop.merge()
    shop.state.flush_log()

    problem = verify_log(shop.state.log, decisions=True).problem
    assert ('flags is [] and should be ["unreviewed"]' if forged == "flags" else "was not recorded") in problem
