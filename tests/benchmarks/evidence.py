"""`evidence` against `export --texts`, on the usual workload with a merge for every thousand events."""

from statistics import median

from tests.audit.packs import EXECUTOR, merged
from tests.benchmarks.workloads import EVENTS_PER_TRIGGER, line, timed, write_lines
from tests.support.home import INBOX


def measure(home, triggers):
    merges = range(1, int(triggers * EVENTS_PER_TRIGGER) // 1_000 + 1)
    head = (home.path / "mandated.toml").read_text().partition("[sources")[0]
    home.configure(head + INBOX + EXECUTOR)
    timed(home, "run", home.lines(*(line(0) | {"id": f"r{number}", "thread": f"r{number}"} for number in merges)))
    timed(home, "run", home.lines(*map(merged, merges)))
    home.configure(head + INBOX)
    timed(home, "run", write_lines(home.folder / "in.jsonl", map(line, range(1, triggers + 1))))
    rounds = [(timed(home, "export", "--texts"), timed(home, "evidence", home.folder / f"{n}.zip")) for n in range(3)]
    export, pack = (median(cost.seconds for cost in costs) for costs in zip(*rounds, strict=True))
    memory, size = max(cost.megabytes for _, cost in rounds), (home.folder / "0.zip").stat().st_size / 1024**2
    yield (
        f"`evidence`, with {len(merges):,} merges",
        f"{pack:.1f} s, {memory:.0f} MB, a file of {size:.0f} MB",
        f"{pack / export:.2f} x `export --texts`",
    )
    check = timed(home, "verify", home.folder / "0.zip")
    yield "`verify` of that pack", f"{check.seconds:.1f} s, {check.megabytes:.0f} MB", ""
