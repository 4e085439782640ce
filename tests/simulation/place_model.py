"""Places, teams and exempt changes, written a second time. It imports nothing of the product, and reads JSON."""

MODES = ("off", "observe", "auto")


def source_at(policy, place):
    return policy.get("sources", {}).get(place.partition(":")[0])


def fits(pattern, name):
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def tables_at(policy, place):
    """By name, all that match. The one that applies comes first."""
    name, tables = place.partition(":")[2].lower(), (source_at(policy, place) or {}).get("places", {})
    matching = [key for key in tables if name and fits(key, name)]
    return {key: tables[key] for key in sorted(matching, key=lambda key: (key.endswith("*"), -len(key)))}


def table_at(policy, place):
    return next(iter(tables_at(policy, place).values()), {})


def flat(policy, place):
    """The policy without tables that would mean the same in this place."""
    if (source := source_at(policy, place)) is None:
        return {}
    there, rules = source | table_at(policy, place), policy.get("rules", {})
    return {
        "mode": there.get("mode", policy.get("mode", "observe")),
        "rules": {name: rule for name, rule in rules.items() if name in there.get("rules", rules)},
        "sources": {place.partition(":")[0]: there},
    }


def may_work_in(policy, origin, place):
    table = table_at(policy, place)
    if origin == place or not table.keys() & {"allow", "from"}:
        return True
    return any(fits(pattern, origin) for pattern in table.get("from", ()))


def names_on(source, entries):
    """With the members of the policy's own teams."""
    teams = source.get("teams", {})
    return {name for each in entries for name in (teams[each[5:]] if each.startswith("team:") else [each])}


def tables_of(source):
    return [source, *source.get("places", {}).values()]


def bound_names(policy, name, kind):
    """Those that have authority anywhere in the Source."""
    source = source_at(policy, name) or {}
    lists = [table.get(kind, ()) for table in tables_of(source)]
    if kind == "allow":
        lists += [rule["by"] for table in tables_of(source) for rule in table.get("approvals", {}).values()]
    return names_on(source, [entry for entries in lists for entry in entries])


def limits_of(source):
    return [limit for table in tables_of(source) for limit in table.get("spending", {}).values()]


def forge_teams(policy, name):
    spenders = {entry for limit in limits_of(source_at(policy, name) or {}) for entry in limit.get("who", ())}
    return {entry for entry in bound_names(policy, name, "allow") | spenders if entry.startswith("@")}


def limits_at(policy, places):
    """By Source, table and name."""
    return {
        (place.partition(":")[0], table, name): limit
        for place in places
        for table, keys in {None: source_at(policy, place) or {}, **tables_at(policy, place)}.items()
        for name, limit in keys.get("spending", {}).items()
    }


def only_revokes(old, new):
    """Whether the change needs no second person."""
    changes = list(_differences(old, new))
    return bool(changes) and all(_revokes(old, new, *change) for change in changes)


def _differences(old, new, path=()):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path, old, new


def _revokes(old, new, path, before, after):
    shrinks = isinstance(before, list) and isinstance(after, list) and set(after) < set(before)
    match path:
        case ("sources", _, "allow" | "bots"):
            return set(after or ()) < set(before or ())
        case ("sources", _, "rules") | ("sources", _, "places", _, "allow" | "bots" | "rules"):
            return shrinks
        case ("sources", source, "teams", team):
            return shrinks and all(
                f"team:{team}" not in each.get("who", ()) for each in limits_of(old["sources"][source])
            )
        case ("rules", _, "enabled"):
            return after is False
        case (*table, "mode"):
            return _mode(new, table) < _mode(old, table)
    return False


def _mode(policy, path):
    mode, table = policy.get("mode", "observe"), policy
    for key in path:
        table = table[key]
        mode = table.get("mode", mode)
    return MODES.index(mode)
