"""Finds the approvals that nobody can give."""

from collections.abc import Iterator

from eventlog.arrivals import source_of
from eventlog.findings import Finding
from eventlog.places import approvals_at, index_of
from eventlog.policy import Policy, is_forge_team, table_key
from mandated.engine.authority.names import forge_team
from mandated.engine.state import Projected
from mandated.home.config import Config
from mandated.home.hosted_places import hosted_place


def check_approvals(policy: Policy, config: Config, subject: str, state: Projected | None = None) -> Iterator[Finding]:
    """With `state`, a forge's team has the members that were last read. Without, it is taken to have some."""
    for name, settings in config.sources.items():
        if (index := index_of(policy, name)) is None:
            continue
        for place, table in index.source.tables():
            there = index.under(place)
            forge_allowed = any(map(is_forge_team, there.allow))
            for rule, approval in table.approvals.items():
                key, people = table_key(name, place, "approvals", rule), index.people_in(approval.by, "allow")
                teams = [state and forge_team(state, name, entry) for entry in approval.by if is_forge_team(entry)]
                if None in teams:
                    continue
                people.update(login for team in teams if team and not team.expired for login in team.members.values())
                bots = index.people_in(there.bots, "bots") - index.people_in(there.allow, "allow")
                people = {each for each in people - bots if not (settings.is_bot(each) or each.endswith("[bot]"))}
                if not people:
                    advice = "its `by` has no person, only bots or teams that are empty or cannot be read"
                    yield Finding("problem", subject, f"nobody can give the approval {key}: {advice}")
                elif len(people) == 1 and people == index.people_in(there.allow, "allow") and not forge_allowed:
                    advice = f"only {people.pop()} may ask for work and approve it, and nobody approves their own"
                    yield Finding("warning", subject, f"nobody can give the approval {key}: {advice}")
        work = hosted_place(config, settings.repository) if settings.repository else None
        for each in approvals_at(policy, work) if work and source_of(work) != name else ():
            cause = f"its approvers write in {each.source}, where such a Ticket has no Thread until it is published"
            yield Finding(
                "warning", subject, f"for requests from {name} nobody can give the approval {each.key}: {cause}"
            )
