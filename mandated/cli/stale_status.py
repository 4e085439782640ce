"""A command without a running service changes the log, but not the forge."""

from mandated.cli.terminal import warn
from mandated.home.folder import Home
from mandated.home.lock import is_serving


def warn_of_stale_status(home: Home) -> None:
    if not any(getattr(each, "status_check", False) for each in home.config.sources.values()) or is_serving(home):
        return
    with home.snapshot() as state:
        if state.global_state.tickets:
            warn(
                "warning: no service is running here, so a green `mandated` status stays green and still allows a "
                "merge; `mandated run` or `mandated serve` updates it"
            )
