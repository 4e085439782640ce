"""Which Source hosts the repository that a `repository` setting names."""

from eventlog.arrivals import source_of
from mandated.home.config import Config


def hosted_place(config: Config, named: str) -> str | None:
    """The place, such as `gh:owner/name`, for a `repository` setting. None if no Source hosts that repository."""
    if is_place_name(config, named):
        return named
    hosts = [
        (not settings.covers(found), f"{name}:{found}")
        for name, settings in config.sources.items()
        if (found := settings.repository_at(named))
    ]
    # A Source that listens to it comes first, since that one has the credentials for it.
    return min(hosts)[1] if hosts else None


def is_place_name(config: Config, named: str) -> bool:
    host = config.sources.get(source_of(named))
    return "://" not in named and host is not None and host.hosts_repositories
