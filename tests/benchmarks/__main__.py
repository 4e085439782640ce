"""`make bench`. Prints Markdown tables; docs/speed.md explains them."""

import argparse
import os
import tempfile
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

from tests.benchmarks.measures import Bench
from tests.support.postgres import PostgresServer

# Those that report memory go first: a child's peak is never below that of this process, which the others make large.
MEASURES = ("baselines", "throughput", "audits", "evidence", "imports", "upgrade", "growth", "webhooks", "counts")
MEASURES += ("turn_start", "acknowledgement", "places", "recording", "long_transcript", "start_up", "large_repository")
MEASURES += ("both_databases", "everything")


def main():
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES, help="audits, growth need throughput")
    parser.add_argument("--events", type=int, default=1_000_000, help="the size of the large log")
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server and measure on that")
    parser.add_argument("--cases", default="", help="for `everything`: a pattern, such as ^GET")
    options = parser.parse_args()
    os.environ["PATH"] += os.pathsep + str(Path(".tools/bin").absolute())
    with ExitStack() as stack:
        # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mandated-bench-", dir="/var/tmp")))
        server = stack.enter_context(PostgresServer(durable=True)) if options.postgres else None
        bench = Bench(
            folder,
            lambda: f'database = "{server.create_database()}"\n' if server else "",
            options.events,
            options.cases,
        )
        stack.enter_context(redirect_stderr(stack.enter_context((folder / "services.log").open("w"))))
        print("| Measure | Figure | Ratio |\n|---|---|---|")
        for name in sorted(options.only, key=MEASURES.index):
            for row in getattr(bench, name)():
                print(f"| {' | '.join(row)} |", flush=True)


main()
