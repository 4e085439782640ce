"""How long an agent waits for its start in a repository of 50,000 files, against a plain `git clone` of it."""

import json
import random
import re
import shutil
import subprocess
import sys
from datetime import datetime
from statistics import median
from time import perf_counter, sleep

from tests.support.home import INBOX, eventually, message

_FILES = 50_000
_ROUNDS = 3
_AGENT = 'command = ["date", "+began %s.%N"]'
# Like a package manager with a warm cache, but with no work besides writing.
_INSTALL = """
import os
for package in range(1_000):
    os.makedirs(f"node_modules/{package}")
    for module in range(30):
        with open(f"node_modules/{package}/{module}.js", "w") as file:
            file.write(f"exports.n = {package * module};\\n" * 50)
"""


def make_repository(path, files, attributes=""):
    """Source files of about 1 kB, 25 to a folder, and 200 later commits that change 10 each."""
    chance = random.Random(0)
    words = [chance.randbytes(4).hex() for _ in range(2_000)]

    def data(text):
        return f"data {len(text)}\n{text}\n"

    def version(number):
        text = "".join(" ".join(chance.choices(words, k=8)) + "\n" for _ in range(chance.randint(2, 26)))
        return (
            f"M 644 inline src/{number // 1_000}/{number // 25}/{number}.{'c' if number % 10 else 'sh'}\n{data(text)}"
        )

    commit = f"commit refs/heads/main\ncommitter bench <bench@localhost> 0 +0000\n{data('Change')}"
    stream = [commit, *map(version, range(files))]
    stream += [f"M 644 inline .gitattributes\n{data(attributes)}"] if attributes else []
    for _ in range(200):
        stream += [commit, *map(version, chance.sample(range(files), 10))]
    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", path], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=path, input="".join(stream).encode(), check=True)
    return path


def _clone_seconds(repository, target):
    subprocess.run(["sync"], check=True)
    start = perf_counter()
    subprocess.run(["git", "clone", "--quiet", repository, target], check=True)
    return perf_counter() - start


def _turn_seconds(home, ticket, turn):
    """From the event that made the turn due to the agent's process, and from there to the turn's end in the log."""
    subprocess.run(["sync"], check=True)
    home.ingest(message(f"{ticket}/{turn}", ticket, "alice", "@agent fix this"))
    running = home.path / "workspaces" / ticket
    eventually(running.exists)
    # Asking the service would take a core from what is being timed.
    while sleep(0.5) or any(home.path.glob(f"transcripts/{ticket}/*")):
        pass
    eventually(lambda: home.phase(ticket) == "idle")
    started, ended = (_seconds(each["at"]) for each in home.rows("log", "--subject", ticket, "--type", "turn")[-2:])
    due = _seconds(home.ticket(ticket)["accepted_at"]) if turn == 1 else started
    began = float(re.findall(r"began (\d+\.\d+)", home.transcript(ticket))[-1])
    return began - due, ended - began


def _seconds(time):
    return datetime.fromisoformat(time).timestamp()


def _row(name, seconds, against, other="a clone"):
    return name, f"{seconds:.2f} s, against {against:.2f} s for {other}", f"{seconds / against:.2f} x"


def _home(new_home, repository, settings=""):
    return new_home(f'{INBOX}repository = "{repository}"\n[executor]\nkind = "command"\n{_AGENT}\n{settings}')


def start(new_home, folder, attributes=""):
    repository, rounds = make_repository(folder / "remote.git", _FILES, attributes), []
    home = _home(new_home, repository)
    with home.serving():
        for number in range(1, _ROUNDS + 2):
            clone = _clone_seconds(repository, folder / f"clone-{number}")
            rounds.append((clone, _turn_seconds(home, f"T-{number}", 1)[0]))
        later, end = _turn_seconds(home, "T-1", 2)
    clone, first = map(median, zip(*rounds[1:], strict=True))
    name = f"{_FILES:,} files{' with .gitattributes' * bool(attributes)}"
    yield _row(f"{name}: from `accept` to the sandboxed process", first, clone)
    yield _row(f"{name}: the same for the first Ticket, which fills the mirror", rounds[0][1], clone)
    yield _row(f"{name}: the start of a later turn", later, clone)
    yield _row(f"{name}: the end of a turn", end, clone)
    shutil.rmtree(home.path / "workspaces")
    shutil.rmtree(folder)


def setup(new_home, folder):
    repository = make_repository(folder / "remote.git", _FILES)
    home = _home(new_home, repository, f"setup = {json.dumps([sys._base_executable, '-c', _INSTALL])}\n")
    with home.serving():
        made, *reused = (_turn_seconds(home, f"T-{number}", 1)[0] for number in range(1, _ROUNDS + 2))
    assert "set-up did not run" in home.transcript(f"T-{_ROUNDS + 1}")
    yield _row("a start that reuses a `setup` of 30,000 files", median(reused), made, "the one that ran and saved it")
    shutil.rmtree(home.path / "workspaces")
    shutil.rmtree(folder)
