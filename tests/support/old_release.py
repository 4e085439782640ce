"""Release 0.1, installed from this repository's history, and a forge that keeps sending it webhooks."""

import copy
import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from time import perf_counter

from tests.benchmarks.workloads import GITHUB, POLICY, SECRET, webhook
from tests.support.forking import run_forked
from tests.support.home import INBOX, Mandated, Result, eventually
from tests.support.network import free_port

COMMIT = "309c4df0ab1a6c7b80338af51f99c5bcbde4da82"
NOT_IN_HISTORY = (
    f"release 0.1 is built from commit {COMMIT}; use a git clone, and `git fetch --unshallow` if it is shallow"
)
_ROOT = Path(__file__).parents[2]


def is_in_history():
    return subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=_ROOT, capture_output=True).returncode == 0


def install(folder):
    """Returns the folder with its packages. It uses this environment's libraries."""
    assert is_in_history(), NOT_IN_HISTORY
    archive, site = folder / "mandated-0.1.tar", folder / "site"
    subprocess.run(["git", "archive", "--prefix=mandated/", "--output", archive, COMMIT], cwd=_ROOT, check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "--no-compile"]
    subprocess.run([*pip, "--no-deps", "--no-build-isolation", "--no-index", "--target", site, archive], check=True)
    return site


class OldRelease(Mandated):
    """A home that release 0.1 made. `new` runs this release's commands on the same home."""

    def __init__(self, site, folder, database=""):
        self.site, self.folder, self.path, self.env = site, folder, folder / "home", {"SECRET": SECRET}
        self.port = free_port()
        self.path.mkdir(mode=0o700, parents=True)
        self.configure(f'{database}{INBOX}{GITHUB}[server]\nlisten = "127.0.0.1:{self.port}"\n')
        self("init")
        self.apply(POLICY + 'sources.gh.allow = ["alice"]')

    @property
    def new(self):
        new = copy.copy(self)
        new.__class__ = Mandated
        return new

    def __call__(self, *arguments, status=0):
        result = Result(*run_forked(["--home", self.path, *arguments], self.env, site=self.site))
        assert status in (None, result.status), result
        return result

    def spawn(self, *arguments, **options):
        command = [sys.executable, self.site / "bin/mandated", "--home", self.path, *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | self.env | {"PYTHONPATH": str(self.site)}, **options)


class Forge:
    """Sends signed comments one after another, and sends each again until it is acknowledged."""

    def __init__(self, port, pause=0.02):
        self.acknowledged = []
        """When each was."""
        self.failures = 0
        self._port, self._pause, self._ended = port, pause, threading.Event()
        self._thread = threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def wait_for_more(self):
        """The one that is under way may have been stored already, so it waits for two."""
        count = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > count + 1)

    def _send(self):
        while not self._ended.wait(self._pause):
            if self._deliver(webhook(len(self.acknowledged) + 1)):
                self.acknowledged.append(perf_counter())
            else:
                self.failures += 1

    def _deliver(self, request):
        with suppress(OSError, HTTPException), socket.create_connection(("127.0.0.1", self._port), 60) as connection:
            connection.sendall(request)
            with closing(HTTPResponse(connection)) as response:
                response.begin()
                return response.status in (200, 202)
        return False
