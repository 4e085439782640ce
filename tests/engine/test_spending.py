"""Monthly spending limits, and the choice of an executor."""

import pytest

from eventlog.events import Agent
from eventlog.instants import seconds_between
from mandated.engine import commands
from mandated.engine.work import agents, spending, turns
from mandated.engine.work.spending_month import host_time
from mandated.maintenance.restore.replaced_tickets import hold_unfinished_work
from mandated.queries.usage import UsageFilter, limits, usage
from tests.support.world import OPERATOR, World, kinds, said

SOURCE = '[sources.inbox]\nallow = ["alice", "carl", "cleo"]\nteams.contractors = ["carl", "cleo"]\n'
APRIL = "2026-04-01T00:00:00.000000Z"


def limit(tokens, who=None, table=None):
    place = f'places."{table}".' if table else ""
    return f"{place}spending.cap = {{ tokens_per_month = {tokens}{f', who = {who}' if who is not None else ''} }}\n"


def at_work(policy, *senders, place=None):
    """Each sender has a Ticket in its first turn."""
    world = World(policy)
    for sender in senders:
        ask(world, sender, place)
    return world


def ask(world, sender, place=None):
    number = world.state.global_state.tickets + 1
    world.play(said(number, sender, "@agent fix it", str(number), place=place and f"inbox:{place}"))
    world.start(f"T-{number}")


def spend(world, ticket, tokens):
    return world.do(turns.spend, ticket, world.ticket(ticket).usage.turns, tokens, tokens // 10)


def limits_now(world):
    return limits(world.state, world.state.now, host_time(world.state))


def phases(world):
    return [world.ticket(f"T-{number + 1}").phase for number in range(world.state.global_state.tickets)]


def test_at_the_limit_every_running_turn_under_it_ends_and_their_last_requests_still_count():
    world = at_work(SOURCE + limit(1000, ["team:contractors"]), "carl", "Cleo", "alice")
    spend(world, "T-3", 5000)
    spend(world, "T-1", 600)
    assert phases(world) == ["working"] * 3

    held = ["turn.ended", "spending.held", "input.added", "reply.queued"]
    assert kinds(spend(world, "T-2", 400)) == ["tokens.spent", *held, *held]
    assert kinds(spend(world, "T-1", 50)) == ["tokens.spent"]
    ask(world, "carl")

    assert phases(world) == ["over_budget", "over_budget", "working", "over_budget"]
    assert [(each.limit, each.used) for each in limits_now(world)] == [("sources.inbox.spending.cap", 1050)]
    assert not world.rebuild_differences()


def test_neither_a_message_nor_a_retry_lifts_the_hold_and_the_next_month_delivers_the_message():
    world = at_work(SOURCE + limit(1000), "carl")
    spend(world, "T-1", 1000)
    world.play(said("more", "alice", "go on", "1"))
    world.do(commands.retry, "T-1", OPERATOR)
    assert (world.start(), world.do(spending.review_spending), phases(world)) == ([], [], ["over_budget"])

    world.state.now = APRIL
    assert [event.new_month for event in world.do(spending.review_spending)] == [True]
    [started] = world.start()
    assert [world.state.inputs[id].trigger for id in started.inputs] == [None, "inbox:more"]


def test_a_limit_that_is_added_lowered_or_raised_counts_the_whole_month_at_once():
    world = at_work(SOURCE, "carl")
    spend(world, "T-1", 700)
    for tokens, phase in ((701, "working"), (700, "over_budget"), (600, "over_budget"), (701, "queued")):
        world.apply(SOURCE + limit(tokens))
        assert phases(world) == [phase]
    assert kinds(world.events()).count("reply.queued") == 2


def test_someone_who_joins_or_leaves_a_team_takes_their_tokens_along():
    policy = SOURCE + limit(1000, ["team:contractors"])
    world = at_work(policy, "carl", "alice")
    spend(world, "T-2", 1000)

    world.apply(policy.replace('= ["carl", "cleo"]', '= ["carl", "alice"]'))
    assert phases(world) == ["over_budget"] * 2
    world.apply(policy)
    assert phases(world) == ["queued"] * 2


def test_a_turn_across_the_end_of_the_month_counts_in_both():
    world = at_work(SOURCE + limit(1000), "carl")
    spend(world, "T-1", 900)
    world.state.now = APRIL
    spend(world, "T-1", 800)

    assert phases(world) == ["working"]
    rows = usage(world.state, UsageFilter(), {})
    assert [(row.month, row.tokens, row.cost) for row in rows] == [("2026-03", 900, None), ("2026-04", 800, None)]


def test_the_limits_of_every_matching_table_hold_and_no_others():
    world = at_work(SOURCE + limit(1000, table="web-*") + limit(9000, table="web-a"), "carl", place="Web-A")
    ask(world, "alice", "web-b")
    ask(world, "alice", "api")
    spend(world, "T-3", 5000)
    spend(world, "T-1", 500)
    spend(world, "T-2", 500)

    assert phases(world) == ["over_budget", "over_budget", "working"]


@pytest.mark.parametrize(("who", "phase"), [(None, "over_budget"), (["carl"], "working")])
def test_work_in_another_place_meets_its_limits_but_is_not_its_account_of_the_same_name(who, phase):
    world = World(SOURCE + '[sources.gh]\nplaces."acme/web".executor = "node"\n' + limit(100, who, "acme/web"))
    world.setting.workplace = lambda source: "gh:acme/web"
    ask(world, "carl")
    spend(world, "T-1", 100)

    assert phases(world) == [phase]
    [row] = usage(world.state, UsageFilter(by=("place", "executor")), {})
    assert (row.place, row.executor) == ("gh:acme/web", "node")


def test_a_crash_keeps_the_tokens_and_ending_the_ticket_is_no_way_around_the_limit():
    world = at_work(SOURCE + limit(1000), "carl")
    spend(world, "T-1", 600)
    world.do(turns.recover)
    world.start()
    world.report("ready")
    assert kinds(spend(world, "T-1", 400)) == ["tokens.spent", "turn.ended"]

    world.play(said("more", "carl", "one more thing", "1"))
    assert kinds(world.start()) == ["spending.held", "reply.queued"]


def test_work_that_was_reported_is_still_published_and_not_done_again():
    world = at_work(SOURCE + limit(1000), "carl")
    world.report("ready", pull_request={"title": "Done"})
    spend(world, "T-1", 1000)
    world.apply(SOURCE)

    assert world.ticket().publishing
    assert not world.ticket().turn_due


def test_an_agent_cannot_take_back_what_is_known_or_put_a_long_text_in_the_log():
    world = at_work(SOURCE, "carl")
    world.do(agents.identify, "T-1", 1, Agent(name="first", unsandboxed=True))
    [event] = world.do(agents.identify, "T-1", 1, Agent(name="a\n" * 500, models=tuple("abcdefgh")))

    assert event.agent == Agent(name="a?" * 40, models=tuple("abcde"), unsandboxed=True)
    assert world.do(agents.identify, "T-1", 1, Agent(models=("z",))) == []


def test_a_restore_without_the_old_log_asks_a_person_about_work_that_waited_for_a_limit():
    world = at_work(SOURCE + limit(0), "carl")
    world.do(hold_unfinished_work)
    world.apply(SOURCE)

    assert phases(world) == ["blocked"]


def set_clock(world, host):
    """As the writer does: the log's time never goes back."""
    world.state.now = max(world.state.now, host := f"{host}T13:00:00.000000Z")
    world.state.ahead = seconds_between(host, world.state.now)
    world.do(spending.review_spending)


@pytest.mark.parametrize("wrong", ["2026-04-10", "2027-03-02"])
def test_a_clock_that_jumped_ahead_and_was_put_right_renews_nothing(wrong):
    world = at_work(SOURCE + limit(1000), "carl")
    spend(world, "T-1", 600)
    set_clock(world, wrong)
    spend(world, "T-1", 300)

    set_clock(world, "2026-03-02")
    spend(world, "T-1", 100)
    assert (world.ticket().spending_hold.month, world.ticket().spending_hold.used) == ("2026-03", 1000)

    for month in ("2026-04", "2026-05", "2027-03"):
        set_clock(world, f"{month}-01")
        world.start()
        spend(world, "T-1", 999)
        assert phases(world) == ["working"]
        spend(world, "T-1", 1)
        assert (world.ticket().spending_hold.month, world.ticket().spending_hold.used) == (month, 1000)
    assert not world.rebuild_differences()


@pytest.mark.parametrize("wrong", ["1970-01-01", "2026-02-10", "2026-03-10"])
def test_a_clock_that_was_set_back_renews_nothing(wrong):
    world = at_work(SOURCE + limit(1000), "carl")
    for day, tokens in (("2026-03-20", 5), ("2026-04-10", 1000)):
        set_clock(world, day)
        spend(world, "T-1", tokens)

    for day in (wrong, "2026-04-11"):
        set_clock(world, day)
        assert phases(world) == ["over_budget"]


def test_a_clock_that_was_set_back_into_an_idle_stretch_and_put_right_renews_nothing():
    world = at_work(SOURCE + limit(1000), "carl")
    set_clock(world, "2026-04-10")
    spend(world, "T-1", 900)

    # The log has nothing from after 20 March, so this looks like a jump that was put right.
    set_clock(world, "2026-03-20")
    assert [(each.month, each.used) for each in limits_now(world)] == [("2026-03", 900)]
    set_clock(world, "2026-04-11")
    assert [(each.month, each.used) for each in limits_now(world)] == [("2026-04", 900)]

    spend(world, "T-1", 100)
    assert (world.ticket().spending_hold.month, world.ticket().spending_hold.used) == ("2026-04", 1000)
    assert [(row.month, row.tokens) for row in usage(world.state, UsageFilter(), {})] == [("2026-04", 1000)]
    set_clock(world, "2026-05-01")
    assert phases(world) == ["queued"]
    assert not world.rebuild_differences()
