"""Refusing a log that does not pass `verify`."""

from eventlog.store import Log
from mandated.audit.verify.database import verify_log
from mandated.home.folder import NotReady
from mandated.queries.progress import Progress, unseen


def require_intact(log: Log, name: str, progress: Progress = unseen) -> None:
    verdict = verify_log(log, progress=progress)
    if not verdict.ok:
        where = "" if verdict.position is None else f" at position {verdict.position}"
        raise NotReady(f"{name} is damaged{where}: {verdict.problem}")
