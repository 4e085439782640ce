"""Reading a policy file and finding the mistakes that show only when it is compared with the configuration."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from eventlog.arrivals import source_of
from eventlog.events import GateInputs
from eventlog.findings import Finding
from eventlog.places import PlaceSettings, bound_names, index_of
from eventlog.policy import Policy, SourcePolicy, canonical, fold_case, table_key
from eventlog.untrusted import BadInput
from eventlog.vocabulary import DEFAULT_EXECUTOR
from mandated.engine.authority.gate import gate
from mandated.home.approval_checks import check_approvals
from mandated.home.config import Config
from mandated.home.hosted_places import hosted_place
from mandated.home.policy_names import mistakes
from mandated.home.toml_files import nearest, parse_toml, read_text
from sources.kinds import AnySourceSettings


def read_draft(path: Path, config: Config) -> Policy:
    return parse_draft(read_text(path), config, str(path))


def parse_draft(text: str, config: Config, origin: str) -> Policy:
    policy = parse_toml(text, Policy, origin)
    try:
        policy = canonical(policy)
    except BadInput as error:
        raise BadInput(f"{origin}: {error}") from None
    for key, cause in mistakes(policy, config):
        raise BadInput(f"{origin}: {key}: {cause}")
    return policy


def draft_warnings(policy: Policy, config: Config) -> list[str]:
    """What `doctor` would find once the policy is applied. None of it keeps it from being applied."""
    findings = (*check_policy(policy, config, "policy"), *check_approvals(policy, config, "policy"))
    return [each.message for each in findings if each.level != "ok"]


def check_policy(policy: Policy, config: Config, subject: str) -> Iterator[Finding]:
    """`policy` must be in canonical form."""
    # A Source may be added to the configuration later, but usually this is a typo.
    for name in policy.sources:
        if name not in config.sources:
            warning = f"the policy names the Source `{name}`, which the configuration lacks"
            yield Finding("warning", subject, f"{warning}; {nearest(name, config.sources)}")
    for key, cause in mistakes(policy, config):
        yield Finding("warning", subject, f"{key}: {cause}")
    for name, settings in config.sources.items():
        if name in policy.sources:
            yield from dict.fromkeys(_check_source(name, settings, policy, subject))
            yield from _check_places(name, config, policy.sources[name], subject)
        else:
            yield Finding("warning", subject, f"there is no [sources.{name}], so nothing from {name} is admitted")
    yield from _check_rules(policy, config, subject)
    yield from _check_counting(policy, config, subject)


def _check_counting(policy: Policy, config: Config, subject: str) -> Iterator[Finding]:
    if any(table.spending for source in policy.sources.values() for _, table in source.tables()):
        for name, executor in config.all_executors.items():
            if not (executor.model or executor.temporal):
                table = "executor" if name == DEFAULT_EXECUTOR else f"executors.{name}"
                message = f"without [{table}.model], the spending limits see only the tokens that an ACP agent reports"
                yield Finding("warning", subject, message)


def _each_table(policy: Policy, source: str) -> Iterator[tuple[str, PlaceSettings]]:
    """The Source's own settings and those under each table, with a place where they hold."""
    if index := index_of(policy, source):
        for table, _ in index.source.tables():
            yield f"{source}:{table}" if table else source, index.under(table)


def _check_source(name: str, settings: AnySourceSettings, policy: Policy, subject: str) -> Iterator[Finding]:
    names = bound_names(policy, name)
    for listed in sorted(names["allow"] | names["bots"]):
        if settings.is_bot(listed):
            message = f"{name} lists `{listed}`, the bot itself, whose messages are dropped; list people's own accounts"
            yield Finding("problem", subject, message)
    tables = [table for _, table in policy.sources[name].tables()]
    admission = [each for table in tables for each in (table.admission or {}).items()]
    if not any(table.allow for table in tables) and all(c.unlisted_addressed != "explicit" for _, c in admission):
        yield Finding("warning", subject, f"`allow` under [sources.{name}] is empty, so nobody there can ask for work")
    for scope, cells in admission:
        if cells.unlisted_unaddressed == "inferred" and not settings.hears_unaddressed(scope):
            message = f"{name} admits unaddressed `{scope}`, but receives none; see `listen` in mandated.toml"
            yield Finding("warning", subject, message)


def _check_places(name: str, config: Config, source: SourcePolicy, subject: str) -> Iterator[Finding]:
    """A misspelled table leaves its place with the Source's settings, which may be laxer."""
    for place, settings in source.tables():
        for limit in (limit for limit, each in settings.spending.items() if each.who == ()):
            key = table_key(name, place, "spending", limit)
            yield Finding("warning", subject, f"{key} limits nobody, since `who` is empty; leave it out for everyone")
    if (listened := config.sources[name].listened_places()) is None:
        for table in (table for table in source.places if table.startswith(f"{fold_case(name)}:")):
            hint = f"a table's name leaves out the Source; did you mean `{table.partition(':')[2]}`?"
            yield Finding("warning", subject, f"[{table_key(name, table)}] is for the place {name}:{table}: {hint}")
        return
    worked_in = (hosted_place(config, each.repository) for each in config.sources.values() if each.repository)
    known = [*listened, *(place.partition(":")[2] for place in worked_in if place and source_of(place) == name)]
    known = [fold_case(place) for place in known]
    for table in source.places:
        if not any(_overlap(table, place) for place in known):
            message = f"[{table_key(name, table)}] matches no place that {name} listens to; {nearest(table, known)}"
            yield Finding("warning", subject, message)


def _overlap(one: str, other: str) -> bool:
    """Each is a name, or a prefix that ends in `*`."""
    pairs = ((one, other), (other, one))
    return one == other or any(wide.endswith("*") and name.startswith(wide[:-1]) for wide, name in pairs)


def _check_rules(policy: Policy, config: Config, subject: str) -> Iterator[Finding]:
    if not (rules := policy.enabled_rules):
        return
    names = ", ".join(rules)
    modes = {flat.policy.mode for name in policy.sources for _, flat in _each_table(policy, name)}
    if (modes or {policy.mode}) == {"off"}:
        yield Finding("warning", subject, f'the mode is "off", so no message is checked against the rules ({names})')
        return
    if scopes := list(_scopes_reaching_rules(policy, config)):
        yield Finding("ok", subject, f"the rules get traffic from {', '.join(scopes)}")
    else:
        advice = 'a Source must listen to a scope (`listen` in mandated.toml) with an admission key set to "inferred"'
        yield Finding("warning", subject, f"the rules ({names}) can get no traffic: {advice}")
    if config.model is None:
        for name, rule in rules.items():
            if not (rule.keywords or rule.labels):
                advice = "give it `keywords` or `labels`, or add a [model] to mandated.toml"
                message = f"the rule {name} needs a model, so Decisions are unavailable; {advice}"
                yield Finding("problem", subject, message)


def _scopes_reaching_rules(policy: Policy, config: Config) -> Iterator[str]:
    """The scopes in which the Gate gives some message on a new Thread the strength `inferred`."""
    for name, settings in config.sources.items():
        tables = [
            (place, flat.source)
            for place, flat in _each_table(policy, name)
            if flat.source and flat.policy.enabled_rules
        ]
        for scope in settings.scopes or dict.fromkeys(
            ("messages", *(s for _, source in tables for s in source.admission))
        ):
            samples = (
                replace(inputs, place=place)
                for place, source in tables
                for inputs in _sample_messages(name, settings, source, scope)
            )
            if any(gate(inputs, policy).strength == "inferred" for inputs in samples):
                yield f"{name} ({scope})"


def _sample_messages(name: str, settings: AnySourceSettings, source: SourcePolicy, scope: str) -> Iterator[GateInputs]:
    """One of each kind of message that can arrive in the scope."""
    unaddressed = [False] if settings.hears_unaddressed(scope) else []
    if scope == "ci":
        yield from (GateInputs(source=name, scope=scope, sender_kind="ci") for _ in unaddressed)
        return
    for addressed, listed in product([True, *unaddressed], (False, True)):
        if source.allow or not listed:
            yield GateInputs(source=name, scope=scope, sender_kind="person", listed=listed, addressed=addressed)
        if source.bots:
            yield GateInputs(source=name, scope=scope, sender_kind="bot", listed=listed, addressed=addressed)
