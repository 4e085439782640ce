"""Times as the log keeps them: UTC text of fixed width, so that they hash, sort and compare as they are."""

from datetime import UTC, datetime, timedelta

Instant = str


def instant(moment: datetime) -> Instant:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def after(start: Instant, seconds: float) -> Instant:
    return instant(datetime.fromisoformat(start) + timedelta(seconds=seconds))


def at_latest(source_time: Instant) -> Instant:
    """The end of the time that it may stand for. Forges round their times down to the second."""
    return after(source_time, 1) if source_time.endswith(".000000Z") else source_time


def seconds_between(start: Instant, end: Instant) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def day_of(moment: Instant) -> str:
    return moment[:10]


def month_of(moment: Instant) -> str:
    return moment[:7]
