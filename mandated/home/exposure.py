"""A Ticket that replies in public may not work in a private repository, because the agent could quote from it."""

from collections.abc import Mapping

from eventlog.arrivals import source_of
from eventlog.findings import Finding
from mandated.home.installation import Installation
from projections.queries.lookups import has_public_triggers
from sources.port import Later, SourceError

_ADVICE = "If anyone may learn what is in it, set `public_may_read = true` under [sources.{}]"


async def exposure(installation: Installation, source: str, threads: Mapping[str, bool]) -> str | None:
    """Why a Ticket of `source` must not have a turn, or None if it may.

    `threads` maps the Ticket's Threads to whether the log has them as public. The forge is asked each time all the
    same, since a repository can change from private to public and back.
    """
    settings = installation.config.sources.get(source)
    if settings is None or settings.repository is None or settings.public_may_read:
        return None
    repository = installation.workplace(source)
    if repository is None:
        return None
    for thread, logged_as_public in threads.items():
        place = installation.place(thread)
        if place and place.lower() == repository.lower():
            continue
        public = await _is_public(installation, place)
        if (logged_as_public if public is None else public) and await _is_public(installation, repository) is False:
            return f"{thread} is public, and the Ticket works in the private {repository}. {_ADVICE.format(source)}"
    return None


async def check(installation: Installation) -> list[Finding]:
    findings = []
    for name, settings in installation.config.sources.items():
        if settings.repository and not settings.public_may_read:
            try:
                findings += await _check_source(installation, name)
            except (SourceError, Later) as error:
                findings.append(Finding("warning", f"{name}: repository", f"cannot tell who may read it: {error}"))
    return findings


async def _check_source(installation: Installation, name: str) -> list[Finding]:
    repository, source = installation.workplace(name), installation.sources[name]
    places = await source.forge.public_places() if source.forge else None
    if places is None:
        with installation.home.snapshot() as state:
            certain = has_public_triggers(state, name)
        possible = certain or installation.config.sources[name].hosts_repositories
    else:
        certain = possible = any(place.lower() != (repository or "").lower() for place in places)
    if not possible or (public := await _is_public(installation, repository)):
        return []
    subject, advice = f"{name}: repository", _ADVICE.format(name)
    if public is False:
        message = f"{repository} is private, so requests from public places get no turn. {advice}"
        return [Finding("problem" if certain else "warning", subject, message)]
    return [Finding("warning", subject, f"it may be private, and an agent can quote it in a public reply. {advice}")]


async def _is_public(installation: Installation, place: str | None) -> bool | None:
    """None if no forge can tell."""
    forge = installation.sources[source_of(place)].forge if place else None
    return await forge.is_public(place) if forge and place else None
