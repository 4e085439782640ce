"""Reading a policy file and checking it against the configuration, before it is applied."""

from pathlib import Path

from eventlog.policy import Policy, canonical
from eventlog.untrusted import BadInput
from mandated.home.config import Config
from mandated.home.toml_files import nearest, parse_toml, read_text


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
