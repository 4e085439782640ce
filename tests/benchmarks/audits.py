"""`verify --decisions` and `ticket --at`, against `verify` on the same log."""

from statistics import median

from tests.benchmarks.workloads import timed


def measure(home):
    head, ticket = home.one("log", "--limit", 1)["position"], home.one("tickets", "--limit", 1)["id"]
    before = timed(home, "verify")
    judged = timed(home, "verify", "--decisions")
    past = median(timed(home, "ticket", ticket, "--at", head - 1).seconds for _ in range(5))
    verify = (before.seconds + timed(home, "verify").seconds) / 2
    figure = f"{judged.seconds:.1f} s, {judged.megabytes:.0f} MB"
    yield "`verify --decisions`", figure, f"{judged.seconds / verify:.2f} x `verify`"
    yield "`ticket ID --at` near the head", f"{past:.2f} s", f"{past / verify:.2f} x `verify`"
