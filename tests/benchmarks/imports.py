"""`ingest` of CSV against the same messages as JSON Lines."""

import csv
from datetime import UTC, datetime
from statistics import median

from tests.benchmarks.workloads import line, timed, write_lines


def _messages(count):
    for number in range(1, count + 1):
        yield line(number) | {"at": datetime.fromtimestamp(1_770_000_000 + number * 60, UTC).isoformat()}


def _write_csv(path, messages):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ("id", "thread", "sender", "text", "addressed", "at"))
        writer.writeheader()
        writer.writerows(messages)
    return path


def measure(new_home, triggers):
    def cost(write, name, count):
        home = new_home()
        return timed(home, "ingest", write(home.folder / name, _messages(count)))

    rounds = [(cost(write_lines, "in.jsonl", triggers), cost(_write_csv, "in.csv", triggers)) for _ in range(3)]
    ratio = median(lines.seconds / rows.seconds for lines, rows in rounds)
    rate = triggers / median(rows.seconds for _, rows in rounds)
    yield "`ingest` of CSV", f"{rate:,.0f} Triggers/s", f"{ratio:.2f} x JSON Lines"
    little, much = cost(_write_csv, "in.csv", triggers // 3).megabytes, max(rows.megabytes for _, rows in rounds)
    yield "its memory, for a third and for all", f"{little:.0f} MB, then {much:.0f} MB", f"{much / little:.2f} x"
