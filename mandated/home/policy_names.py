"""Refuses a policy that names something which does not exist, or has a malformed pattern."""

import re
from collections.abc import Iterator

from eventlog.places import name_lists
from eventlog.policy import TEAM_PREFIX, PlaceTable, Policy, SourcePolicy, is_forge_team, table_key
from eventlog.vocabulary import DEFAULT_EXECUTOR
from mandated.home.config import Config
from mandated.home.toml_files import nearest

Mistakes = Iterator[tuple[str, str]]
"""Each as the key in the file, and what is wrong there."""


def mistakes(policy: Policy, config: Config) -> Mistakes:
    """`policy` must be in canonical form."""
    for name, source in policy.sources.items():
        yield from _in_teams(name, source, config)
        for place, table in source.tables():
            for keys, cause in _in_table(policy, config, name, table):
                yield table_key(name, place, *keys), cause
            if place and (malformed := _in_place_pattern(place)):
                yield table_key(name, place), malformed


def _in_teams(name: str, source: SourcePolicy, config: Config) -> Mistakes:
    for team, members in source.teams.items():
        for member in members:
            if is_forge_team(member) or member.startswith(TEAM_PREFIX):
                yield table_key(name, None, "teams", team), f"a team holds only people; name `{member}` beside it"
    teams = {TEAM_PREFIX + team for team in source.teams}
    has_no_forge = name in config.sources and not config.sources[name].hosts_repositories
    for place, keys, entries in name_lists(source):
        for entry in entries:
            if entry.startswith(TEAM_PREFIX) and entry not in teams:
                hint = nearest(entry, sorted(teams)) if teams else f"define it under [{table_key(name, None, 'teams')}]"
                yield table_key(name, place, *keys), f"unknown team `{entry}`; {hint}"
            elif is_forge_team(entry) and has_no_forge:
                hint = f"write `team:NAME` for a team in the policy, or `{entry[1:]}` for a sender of that name"
                yield table_key(name, place, *keys), f"unknown team `{entry}`, since {name} is not a forge; {hint}"


def _in_table(
    policy: Policy, config: Config, source: str, table: SourcePolicy | PlaceTable
) -> Iterator[tuple[tuple[str, ...], str]]:
    scopes = config.sources[source].scopes if source in config.sources else None
    for scope in table.admission or ():
        if scopes is not None and scope not in scopes:
            yield ("admission",), f"unknown scope `{scope}`; {nearest(scope, scopes)}"
    for rule in table.rules or ():
        if rule not in policy.rules:
            yield ("rules",), f"unknown rule `{rule}`; {nearest(rule, policy.rules)}"
    executors = dict.fromkeys((*config.all_executors, DEFAULT_EXECUTOR))
    if table.executor and table.executor not in executors:
        yield ("executor",), f"unknown executor `{table.executor}`; {nearest(table.executor, executors)}"
    for name, approval in table.approvals.items():
        for pattern in approval.paths:
            if cause := _in_path_pattern(pattern):
                yield ("approvals", name, "paths"), f"the pattern `{pattern}` {cause}"
        if all(pattern.startswith("!") for pattern in approval.paths):
            yield (
                ("approvals", name, "paths"),
                "`!` only makes exceptions, so nothing is guarded; put `*` first",
            )
    for origin in (table.from_ or ()) if isinstance(table, PlaceTable) else ():
        if cause := _in_place_pattern(origin) or _in_origin(
            origin, [*dict.fromkeys([*policy.sources, *config.sources])]
        ):
            yield ("from",), cause


def _in_place_pattern(pattern: str) -> str | None:
    if "*" not in pattern[:-1]:
        return None
    return f"the pattern `{pattern}` may have a `*` only at its end; did you mean `{pattern.partition('*')[0]}*`?"


def _in_origin(origin: str, sources: list[str]) -> str | None:
    source = origin.partition(":")[0]
    if origin == "*" or source in sources:
        return None
    return f"`{origin}` must be written as SOURCE:PLACE, and `{source}` is no Source; {nearest(source, sources)}"


def _in_path_pattern(pattern: str) -> str | None:
    """Git takes each of these without a word, and then it matches nothing, so the paths would not be guarded."""
    path = pattern.removeprefix("!")
    unescaped = re.sub(r"\\.", "_", path)
    if not pattern.isprintable():
        return "has a line break or another control character"
    if pattern.startswith("#"):
        return f"is a comment in .gitignore; did you mean `\\{pattern}`?"
    if not path.strip("/ "):
        return "names no path; `*` names them all"
    if unescaped.endswith("\\"):
        return f"ends in a backslash; did you mean `{pattern[:-1]}`?"
    if "[" in re.sub(r"\[[!^]?+\]?+[^\]]*+\]", "_", unescaped[:1_000]):
        return "has a `[` that is never closed; write `\\[` for the character itself"
    parts = path.strip("/").split("/")
    if {".", "..", ""} & {*parts}:
        kept = "/".join(part for part in parts if part.strip("."))
        return f"has an empty part, `.` or `..`, which no path in git has; did you mean `/{kept}`?"
    return None if _compiles(pattern) else "is not a valid .gitignore pattern"


def _compiles(pattern: str) -> bool:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        return False
    return True
