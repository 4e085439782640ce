"""A real Temporal development server, and real workers."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from uuid import uuid4

import pytest

from tests.executors.rig import PATH
from tests.support.home import PROGRAM, eventually
from tests.support.network import free_port

KEY = "planted-worker-key-" + "3c9d" * 8


class TemporalServer:
    def __init__(self):
        self._program = shutil.which("temporal", path=PATH) or pytest.skip("source .ci/install-conda")
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self._port), "--log-level", "never"]
        self._process = subprocess.Popen([self._program, "server", "start-dev", *options], stdout=subprocess.DEVNULL)
        probe = [self._program, "task-queue", "describe", "--task-queue", "probe", "--address", self.address]
        try:
            eventually(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def table(self, **more):
        """An `[executor.temporal]` table with a task queue of its own."""
        return {"address": self.address, "task_queue": uuid4().hex, "key_env": "WORKER_KEY"} | more


class WorkerProcess:
    """`mandated worker`, in a home that has only the `[executor]` table and the agent."""

    def __init__(self, home, config, script):
        home.mkdir(mode=0o700)
        (home / "mandated.toml").write_text(config)
        (home / "agent.sh").write_text(script)
        self.home, self.log = home, home.with_suffix(".log")
        env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "HOME"))}
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                [PROGRAM, "--home", home, "worker"],
                env=env | {"PATH": PATH, "WORKER_KEY": KEY},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def said(self, words):
        return words in self.log.read_text()

    def await_start(self):
        eventually(lambda: self.said("takes turns") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def worker_process(home, config, script):
    """It has to end cleanly on SIGTERM unless the test killed it."""
    worker = WorkerProcess(home, config, script)
    try:
        yield worker
        if worker.process.returncode is None:
            worker.process.send_signal(signal.SIGTERM)
            assert worker.process.wait(30) == 0
        assert not worker.said("Traceback")
    finally:
        worker.kill()
        print(worker.log.read_text(), file=sys.stderr)
