"""Reads the place that `policy explain` is asked about, and adds what the configuration says about it."""

from eventlog.arrivals import source_of
from eventlog.untrusted import BadInput
from mandated.audit.explain import PlaceExplanation, explain
from mandated.home.installation import Installation
from mandated.home.toml_files import nearest
from projections.snapshot import Snapshot


def place_named(state: Snapshot, installation: Installation, written: str) -> str:
    source, _, name = (part.strip() for part in written.partition(":"))
    configured = installation.config.sources
    if source not in (known := {*configured, *state.policy_in_force.sources}):
        raise BadInput(f"write the place as SOURCE:PLACE; `{source}` is no Source; {nearest(source, sorted(known))}")
    return f"{source}:{name}" if name else source


def explain_place(state: Snapshot, installation: Installation, written: str, person: str | None) -> PlaceExplanation:
    place, configured = place_named(state, installation, written), installation.config.sources
    source = source_of(place)
    scopes = configured[source].scopes if source in configured else None
    return explain(state, place, person, scopes=scopes, repository=installation.workplace(source))
