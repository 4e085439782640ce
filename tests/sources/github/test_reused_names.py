"""The Source reads each repository under the name that it has now."""

import pytest

from sources.port import SourceError
from sources.watch_port import Status
from tests.fakes.github.server import signed
from tests.fakes.intake import MemoryIntake, listening

pytestmark = pytest.mark.anyio


def texts(triggers):
    return [each.target or each.text for each in triggers]


async def test_a_repository_that_takes_a_configured_name_brings_no_old_mentions(github, shop, rig):
    other = github.create_repository("acme/next")
    await rig.start()
    github.ahead = 60
    issue = github.open_issue(other, "alice", "@agent long ago")
    github.ahead = 3600
    await rig.poll()
    github.rename(shop, "acme/vault")
    github.rename(other, "acme/shop")
    github.comment(issue, "alice", "@agent now")

    assert texts(await rig.poll()) == ["@agent now"]


async def test_a_repository_that_lost_its_name_while_the_service_was_down_is_read_from_where_it_was(github, shop, rig):
    await rig.start(repositories=("acme/*",))
    github.rename(shop, "acme/vault")
    github.create_repository("acme/shop")
    github.open_issue(shop, "alice", "@agent fix this")
    github.ahead = 3600

    assert [each.thread for each in await rig.start(repositories=("acme/*",))] == ["gh:acme/vault#1"]


async def test_a_live_thread_is_followed_once_the_bot_can_see_its_repository_again(github, shop, rig):
    issue = github.open_issue(shop, "alice", "A wish")
    rig.intake.watch(f"gh:{shop.name}#1", live=True, place_id=str(shop.id))
    await rig.start()
    github.repositories.remove(shop)
    await rig.poll(failing=True)
    github.rename(shop, "acme/vault")
    github.repositories.append(shop)
    github.comment(issue, "alice", "stop")

    found = texts(await rig.poll())
    assert (found[0], found[-1]) == ("gh:acme/vault#1", "stop")


async def test_what_was_read_while_two_repositories_swapped_names_is_read_again(github, shop, rig):
    other, respond = github.create_repository("acme/next"), github.respond
    await rig.start(repositories=("acme/*",))
    for each in (shop, other):
        github.open_issue(each, "alice", f"@agent work in {each.id}")

    def swap_before_the_first_listing(method, target, *rest):
        if "/issues?" in target:
            github.respond, shop.name, other.name = respond, other.name, shop.name
        return respond(method, target, *rest)

    github.respond = swap_before_the_first_listing
    found = [*await rig.poll(), *await rig.poll()]

    assert [each.text for each in found] == [f"@agent work in {each.place_id}" for each in found]
    assert len(found) == 2


@pytest.mark.parametrize("entry", ["acme/shop", "acme/*"])
async def test_a_quiet_round_looks_up_a_repository_once(github, shop, rig, entry):
    for number, live in [(1, True), (2, False)]:
        github.open_issue(shop, "alice", "A wish")
        rig.intake.watch(f"gh:{shop.name}#{number}", live=live, place_id=str(shop.id))
    await rig.start(repositories=(entry,))
    await rig.poll()
    github.requests.clear()
    await rig.poll()

    assert [each.path.lower() for each in github.requests].count("/repos/acme/shop") == 1


async def test_the_webhook_of_a_repository_that_is_not_configured_causes_no_request(github, shop, rig):
    await rig.start(poll_seconds=600)
    rig.intake.watch(f"gh:{shop.name}#1", live=True)
    github.open_issue(github.create_repository("other/shop"), "alice", "@agent fix this")
    github.requests.clear()

    assert (await rig.hooks(), github.requests) == ([], [])


async def test_what_must_wait_says_whether_the_repository_was_renamed_or_is_gone(github, shop, rig):
    github.open_issue(shop, "alice", "A wish")
    await rig.start(poll_seconds=600)
    rig.intake.watch(thread := f"gh:{shop.name}#1", live=True, place_id=str(shop.id))
    github.repositories.remove(shop)
    with pytest.raises(
        SourceError, match=r"cannot be found\. If the Ticket's repository still exists, let the bot see"
    ):
        await rig.source.confirm_place(thread, str(shop.id))

    github.rename(shop, "acme/vault")
    github.repositories.append(shop)
    github.create_repository("acme/shop")
    with pytest.raises(SourceError, match="was renamed to acme/vault"):
        await rig.source.confirm_place(thread, str(shop.id))


async def test_a_late_webhook_gets_the_facts_of_its_own_repository(github, shop, rig):
    def merged_in(repository, approver):
        github.commit(repository, "topic", "a.txt", approver)
        pull = github.open_issue(repository, "alice", "A change", branch="topic")
        github.review(pull, approver, "APPROVED")
        github.merge(pull, "alice")

    merged_in(shop, "bob")
    late = github.events[-1]
    github.rename(shop, "acme/vault")
    merged_in(github.create_repository(shop.former_names[0]), "carol")
    await rig.start(repositories=("acme/*",), poll_seconds=600)

    (notice,) = (await rig.source.hook(*signed(*late))).arrivals

    assert (notice.thread, [each.by for each in notice.merge.reviews]) == ("gh:acme/vault#1", ["bob"])


async def test_a_webhook_moves_a_thread_for_which_the_log_has_no_id(github, shop, rig):
    issue = github.open_issue(shop, "alice", "A wish")
    await rig.start(repositories=("acme/*",), poll_seconds=600)
    rig.intake.watch(f"gh:{shop.name}#1", live=True)
    github.events.clear()
    github.rename(shop, "acme/vault")
    github.comment(issue, "alice", "stop")

    assert texts(await rig.hooks()) == ["gh:acme/vault#1", "stop"]


class DescribingHost:
    """A status names the repository that the Watch takes its pull request to be in."""

    async def statuses(self, pulls):
        return [Status("pending", pull.place_id) for pull in pulls]

    async def cursor(self):
        return None

    first_accepted = cursor

    def report(self, part, failures):
        self.failures = failures


async def test_a_pull_request_never_gets_the_status_of_the_repository_that_had_the_name(github, shop, rig):
    watch, host = rig.open(repositories=("acme/*",), status_check=True).watch, DescribingHost()
    await watch.run_once(host)
    github.rename(shop, "acme/vault")
    new = github.create_repository(shop.former_names[0])
    github.commit(new, "topic", "a.txt", "A")
    github.open_issue(new, "alice", "A change", branch="topic")

    await watch.run_once(host)
    await watch.run_once(host)

    assert [each.description for each in new.statuses] == [str(new.id)]


async def test_statuses_follow_a_rename_as_soon_as_polling_has_seen_it(github, shop, rig):
    source, host = rig.open(repositories=("acme/*",), status_check=True), DescribingHost()
    await source.watch.run_once(host)
    github.rename(shop, "acme/vault")
    github.create_repository(shop.former_names[0])
    github.commit(shop, "topic", "a.txt", "A")
    github.open_issue(shop, "alice", "A change", branch="topic")

    async with listening(source, MemoryIntake()):
        await source.watch.run_once(host)

    assert [each.description for each in shop.statuses] == [str(shop.id)]
