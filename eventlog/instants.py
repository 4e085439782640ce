"""Times as the log keeps them: UTC text of fixed width, so that they hash, sort and compare as they are."""

from datetime import UTC, datetime, timedelta

Instant = str


def instant(moment: datetime) -> Instant:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def after(start: Instant, seconds: float) -> Instant:
    return instant(datetime.fromisoformat(start) + timedelta(seconds=seconds))


def seconds_between(start: Instant, end: Instant) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def day_of(moment: Instant) -> str:
    return moment[:10]


def month_of(moment: Instant) -> str:
    return moment[:7]
