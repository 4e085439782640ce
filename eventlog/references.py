"""What an event refers to."""

from eventlog.events import Event, MandateIssued


def trigger_named(event: Event) -> str | None:
    return event.mandate.trigger if isinstance(event, MandateIssued) else getattr(event, "trigger", None)
