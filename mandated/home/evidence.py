"""An evidence pack of this installation."""

from typing import IO

from eventlog.untrusted import BadInput
from mandated.audit.evidence.writing import WrittenPack, write_pack
from mandated.audit.verify.chain_check import VerifyFailure
from mandated.home.clock import wall_clock
from mandated.home.folder import Home, NotReady
from mandated.home.recorded_config import release
from mandated.home.signing import signing_key
from mandated.queries.filters import Filter
from mandated.queries.progress import Progress, unseen


def write_evidence(home: Home, period: Filter, file: IO[bytes], progress: Progress = unseen) -> WrittenPack:
    # Read before the snapshot, so that the pack has the events of every checkpoint that is older than it.
    now = wall_clock()
    if period.since and period.since >= min(period.until or now, now):
        raise BadInput("the period is empty: `since` must be in the past, and before `until`")
    with home.snapshot() as state:
        try:
            return write_pack(file, state, period, key=signing_key(home), at=now, release=release(), progress=progress)
        except VerifyFailure as failure:
            raise NotReady(f"the log does not verify at position {failure.position}: {failure}") from None
