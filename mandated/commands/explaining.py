"""Reads the place that `policy explain` is asked about, and adds what the configuration says about it."""

from eventlog.arrivals import source_of
from eventlog.places import settings_at
from eventlog.policy import Policy
from eventlog.untrusted import BadInput
from mandated.audit.explain import PlaceExplanation, explain
from mandated.home.config import Config
from mandated.home.installation import Installation
from mandated.home.toml_files import nearest
from projections.snapshot import Snapshot


def place_named(state: Snapshot, installation: Installation, written: str) -> str:
    source, colon, name = (part.strip() for part in written.partition(":"))
    configured = installation.config.sources
    if source not in (known := {*configured, *state.policy_in_force.sources}):
        meant = _sources_of(state.policy_in_force, installation.config, source) if source and not colon else []
        places = [f"{each}:{source}" for each in meant]
        if len(places) == 1:
            return places[0]
        if places:
            raise BadInput(f"more than one Source may have this place; write {' or '.join(f'`{p}`' for p in places)}")
        raise BadInput(f"write the place as SOURCE:PLACE; `{source}` is no Source; {nearest(source, sorted(known))}")
    return f"{source}:{name}" if name else source


def _sources_of(policy: Policy, config: Config, place: str) -> list[str]:
    """The Sources that name the place, in the configuration or the policy, or else those that could have it."""
    naming, possible = [], []
    for name, source in config.sources.items():
        listened = source.listened_places()
        has_table = listened is None and settings_at(policy, f"{name}:{place}").table
        if has_table or source.covers(place) or place in (listened or ()):
            naming.append(name)
        elif listened is None or (source.hosts_repositories and "/" in place):
            possible.append(name)
    return naming or possible


def explain_place(state: Snapshot, installation: Installation, written: str, person: str | None) -> PlaceExplanation:
    place, configured = place_named(state, installation, written), installation.config.sources
    source = source_of(place)
    scopes = configured[source].scopes if source in configured else None
    return explain(state, place, person, scopes=scopes, repository=installation.workplace(source))
