"""The rules of admission, written a second time. It imports none of the product, and reads flat policies as JSON."""

from typing import NamedTuple

DEFAULTS = {"listed_unaddressed": "inferred", "unlisted_addressed": "ignore", "unlisted_unaddressed": "ignore"}
RANK = {"ignore": 0, "inferred": 1, "explicit": 2}


class Standing(NamedTuple):
    source: str
    scope: str
    kind: str
    listed: bool
    addressed: bool
    stop: bool
    has_tickets: bool
    newest_stopped: bool
    backfilled: bool
    public: bool
    shut_out: bool
    """Its work would be in a repository that is closed to its place."""


class Admission(NamedTuple):
    strength: str | None = None
    via: str | None = None
    setting: str | None = None
    """The cell that let the sender in, if one did."""


def followups_open(policy, source, public):
    """Whether strangers may join in on a Ticket's Thread."""
    entry = policy.get("sources", {}).get(source)
    written = "ignore" if entry is None else entry.get("unlisted_followup", "inferred")
    return written == "inferred_in_public" or (written == "inferred" and not public)


def setting(policy, standing, name):
    if name == "unlisted_followup":
        return "inferred" if followups_open(policy, standing.source, standing.public) else "ignore"
    source = policy["sources"][standing.source]
    return source.get("admission", {}).get(standing.scope, {}).get(name, DEFAULTS[name])


def mode(policy, standing):
    return "observe" if standing.backfilled else policy.get("mode", "observe")


def admit(policy, standing):
    found = _table(policy, standing) if standing.source in policy.get("sources", {}) else Admission()
    if standing.shut_out and not standing.stop:
        return Admission()
    if found.strength == "ignore" or (found.strength == "inferred" and mode(policy, standing) == "off"):
        return Admission()
    return found


def _table(policy, who):
    def cell(name, via="admission"):
        return Admission(setting(policy, who, name), via, name)

    if who.kind == "ci":
        return Admission() if who.has_tickets else cell("unlisted_unaddressed")
    if who.kind == "bot":
        if who.listed and who.addressed:
            return Admission("inferred", "bot")
        return cell("listed_unaddressed", "bot") if who.listed and not who.has_tickets else Admission()
    if who.listed:
        if who.addressed:
            return Admission("explicit", "addressed")
        return Admission("explicit", "followup") if who.has_tickets or who.stop else cell("listed_unaddressed")
    if who.addressed and cell("unlisted_addressed").strength == "explicit":
        return cell("unlisted_addressed")
    if who.has_tickets:
        return Admission() if who.newest_stopped else cell("unlisted_followup", "followup")
    return cell("unlisted_addressed" if who.addressed else "unlisted_unaddressed")


def acting_rules(policy, standing):
    """Those whose match starts work."""
    if mode(policy, standing) != "auto":
        return set()
    return {name for name, rule in policy.get("rules", {}).items() if rule.get("enabled", True) and "trial" not in rule}


def basis_holds(policy, then, admission, listed_now):
    """Whether what let a Mandate's sender in, on that standing and admission, still would."""
    if then.source not in policy.get("sources", {}) or (then.listed and not listed_now):
        return False
    return admission.setting is None or RANK[setting(policy, then, admission.setting)] >= RANK[admission.strength]


def rules_still_act(policy, then, admission, rules):
    return admission.strength == "explicit" or set(rules) <= acting_rules(policy, then)
