"""Reading a policy file and finding the mistakes that show only when it is compared with the configuration."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from eventlog.events import GateInputs
from eventlog.findings import Finding
from eventlog.policy import Policy, SourcePolicy, canonical
from eventlog.untrusted import BadInput
from mandated.engine.authority.gate import gate
from mandated.home.config import Config
from mandated.home.toml_files import nearest, parse_toml, read_text
from sources.kinds import AnySourceSettings


def read_draft(path: Path, config: Config) -> Policy:
    return parse_draft(read_text(path), config, str(path))


def parse_draft(text: str, config: Config, origin: str) -> Policy:
    policy = parse_toml(text, Policy, origin)
    for name, source in policy.sources.items():
        scopes = config.sources[name].scopes if name in config.sources else None
        for scope in source.admission:
            if scopes is not None and scope not in scopes:
                raise BadInput(f"{origin}: sources.{name}.admission: unknown scope `{scope}`; {nearest(scope, scopes)}")
    try:
        return canonical(policy)
    except BadInput as error:
        raise BadInput(f"{origin}: {error}") from None


def draft_warnings(policy: Policy, config: Config) -> list[str]:
    """Sources that only the policy names. That is allowed, since they may be added later, but it is usually a typo."""
    return [
        f"the policy names the Source `{name}`, which the configuration lacks; {nearest(name, config.sources)}"
        for name in policy.sources
        if name not in config.sources
    ]


def check_policy(policy: Policy, config: Config, subject: str) -> Iterator[Finding]:
    """`policy` must be in canonical form."""
    for warning in draft_warnings(policy, config):
        yield Finding("warning", subject, warning)
    for name, settings in config.sources.items():
        if name in policy.sources:
            yield from _check_source(name, settings, policy.sources[name], subject)
        else:
            yield Finding("warning", subject, f"there is no [sources.{name}], so nothing from {name} is admitted")
    yield from _check_rules(policy, config, subject)


def _check_source(name: str, settings: AnySourceSettings, source: SourcePolicy, subject: str) -> Iterator[Finding]:
    for listed in (*source.allow, *source.bots):
        if settings.is_bot(listed):
            message = f"{name} lists `{listed}`, the bot itself, whose messages are dropped; list people's own accounts"
            yield Finding("problem", subject, message)
    if not source.allow and all(cells.unlisted_addressed != "explicit" for cells in source.admission.values()):
        yield Finding("warning", subject, f"`allow` under [sources.{name}] is empty, so nobody there can ask for work")
    for scope, cells in source.admission.items():
        if cells.unlisted_unaddressed == "inferred" and not settings.hears_unaddressed(scope):
            message = f"{name} admits unaddressed `{scope}`, but receives none; see `listen` in mandated.toml"
            yield Finding("warning", subject, message)


def _check_rules(policy: Policy, config: Config, subject: str) -> Iterator[Finding]:
    if not (rules := policy.enabled_rules):
        return
    names = ", ".join(rules)
    if policy.mode == "off":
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
        source = policy.sources.get(name, SourcePolicy())
        for scope in settings.scopes or dict.fromkeys(("messages", *source.admission)):
            samples = _sample_messages(name, settings, source, scope)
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
