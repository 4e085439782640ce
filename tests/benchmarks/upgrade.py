"""The downtime of a prepared upgrade from release 0.1, against a rebuild. Webhooks arrive throughout."""

from itertools import pairwise
from time import perf_counter

from tests.benchmarks.workloads import line, timed, write_lines
from tests.support.old_release import Forge, OldRelease, install


def measure(folder, database, triggers):
    folder.mkdir()
    old = OldRelease(install(folder), folder, database)
    timed(old, "run", "--source", "inbox", write_lines(folder / "in.jsonl", map(line, range(1, triggers + 1))))
    with Forge(old.port) as forge:
        with old.serving():
            forge.wait_for_more()
            began, prepare = perf_counter(), timed(old.new, "upgrade", "--prepare")
            forge.wait_for_more()
            stopping = perf_counter()
        stopped, upgrade = perf_counter(), timed(old.new, "upgrade")
        with old.new.serving():
            forge.wait_for_more()
    stall = max(later - earlier for earlier, later in pairwise(forge.acknowledged) if began < later < stopping)
    downtime = next(at for at in forge.acknowledged if at > stopped + upgrade.seconds) - stopping
    # The first command without a service also does what the service had not finished.
    timed(old.new, "run")
    rebuild = timed(old.new, "rebuild")
    yield (
        "`upgrade --prepare` beside release 0.1",
        f"{prepare.seconds:.1f} s, {prepare.megabytes:.0f} MB, at most {stall * 1000:.0f} ms between two webhooks",
        f"{prepare.seconds / rebuild.seconds:.2f} x `rebuild`",
    )
    yield (
        "downtime, from SIGTERM until the new release acknowledges a webhook",
        f"{downtime:.2f} s, of which {stopped - stopping:.2f} s to stop and {upgrade.seconds:.2f} s for `upgrade`",
        f"{downtime / rebuild.seconds:.2f} x `rebuild`",
    )
