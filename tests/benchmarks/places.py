"""Deciding under a policy with many places and teams, against a flat one that lists the same people."""

import json
import resource

from tests.benchmarks.workloads import line, timed, write_lines

PLACES, TEAMS, MEMBERS = 1_000, 200, 25
HEAD = """
rules.slow = { text = "Something is slow.", keywords = ["slow", "timeout"] }
[sources.inbox]
admission.messages.unlisted_unaddressed = "inferred"
"""


def line_in_a_place(number):
    """Whoever asks for work is listed there, so both policies decide it alike."""
    round, place = divmod(number // 5, PLACES)
    said = line(number)
    if said["sender"] == "alice":
        said["sender"] = f"member-{place % TEAMS}-{(round * 5 + place // TEAMS) % MEMBERS}"
    return said | {"place": f"repository-{place}-web", "sender_id": said["sender"]}


def policies():
    """Half of the tables have an exact name, and half a prefix."""
    teams = [[f"member-{team}-{number}" for number in range(MEMBERS)] for team in range(TEAMS)]
    lines = [f"teams.team-{number} = {json.dumps(members)}" for number, members in enumerate(teams)]
    for place in range(PLACES):
        allow = json.dumps([f"team:team-{(place + more) % TEAMS}" for more in range(3)])
        lines.append(f'places."repository-{place}-{"*" if place % 2 else "web"}" = {{ allow = {allow} }}')
    return f"{HEAD}allow = {json.dumps([name for team in teams for name in team])}", HEAD + "\n".join(lines)


def measure(new_home, size):
    """It counts processor time, because waiting for the disk would hide a difference."""

    def rate(policy):
        home = new_home()
        home.apply(policy)
        file, before = write_lines(home.folder / "in.jsonl", map(line_in_a_place, range(size))), _processor_seconds()
        timed(home, "run", file)
        seconds = _processor_seconds() - before
        assert home.ticket(f"T-{size // 5}")
        return size / seconds

    flat, tables = map(max, zip(*(map(rate, policies()) for _ in range(2)), strict=True))
    yield (
        f"deciding with {PLACES:,} place tables, {TEAMS} teams and {TEAMS * MEMBERS:,} people",
        f"{tables:,.0f} Triggers/s, and {flat:,.0f} under a flat policy",
        f"{tables / flat:.2f} x flat",
    )


def _processor_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
