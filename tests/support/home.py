"""A real home, driven through the command line as a user would."""

import io
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from mandated.cli.dispatch import dispatch

PROGRAM = str(Path(sys.executable).with_name("mandated"))
INBOX = '[sources.inbox]\nkind = "inbox"\n'
POLICY = '[sources.inbox]\nallow = ["alice", "carol"]\nbots = ["renovate"]\n'


def message(id, thread, sender, text, **more):
    """An inbox line. A text that starts with `@agent` is a mention."""
    addressed = {"addressed": "mention"} if text.startswith("@agent") else {}
    return {"id": id, "thread": thread, "sender": sender, "text": text} | addressed | more


def eventually(condition, seconds=60):
    """Wait until it gives something true, and return that."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "it never came true"
        # Asking often would take the processor from what is awaited.
        time.sleep(min(0.05 + waited / 5, 0.5))
    return value


@dataclass
class Result:
    status: int
    out: str
    err: str


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    log: Path

    def kill(self):
        self.process.kill()
        self.process.wait()


@cache
def _new_home():
    """What `init` adds to a configuration that leaves the database at its default. A copy is much quicker to make."""
    folder = TemporaryDirectory()
    home = Mandated(Path(folder.name), 'database = "sqlite:///mandated.db"', policy=None).path
    (home / "mandated.toml").unlink()
    return folder, home


class Mandated:
    def __init__(self, folder, config=INBOX, policy=POLICY, env=None):
        """`config` gets a [server] table on a free port unless it has one. No `policy` is applied if it is None."""
        self.folder, self.path, self.env = folder, folder / "home", dict(env or {})
        self.path.mkdir(mode=0o700, parents=True)
        self.configure(config)
        if "database" in config:
            self("init")
        else:
            shutil.copytree(_new_home()[1], self.path, dirs_exist_ok=True)
        if policy is not None:
            self.apply(policy)

    def __call__(self, *arguments, status=0, stdin=""):
        """Run a command in this process, which spares its imports. `status=None` accepts any exit status."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        given = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin), "utf-8")
        with (
            mock.patch.object(sys, "stdin", given),
            mock.patch.object(logging.root, "handlers", []),
            mock.patch.dict(os.environ, self.env),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            code = dispatch(["--home", str(self.path), *map(str, arguments)])
        result = Result(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
        assert status in (None, code), result
        return result

    def one(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)

    def rows(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).out.split("\n") if line]

    def ticket(self, id="T-1"):
        """None until it exists."""
        result = self("ticket", id, "--json", status=None)
        return json.loads(result.out) if result.status == 0 else None

    def transcript(self, id="T-1"):
        return "".join(turn["text"] for turn in self.rows("transcript", id))

    def phase(self, id="T-1"):
        return (self.ticket(id) or {}).get("phase")

    def configure(self, config):
        server = "" if "[server]" in config else '\n[server]\nlisten = "127.0.0.1:0"\n'
        (self.path / "mandated.toml").write_text(config + server, "utf-8")

    def apply(self, policy, *options, **keywords):
        return self("policy", "apply", self.write("draft.toml", policy), *options, **keywords)

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def lines(self, *lines):
        return self.write("lines.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

    def run(self, *lines, source=None):
        return self("run", *([self.lines(*lines)] if lines else []), *(["--source", source] if source else []))

    def ingest(self, *lines, source=None):
        return self.one("ingest", self.lines(*lines), *(["--source", source] if source else []))

    def spawn(self, *arguments, **options):
        """Run a command as a process of its own."""
        command = [PROGRAM, "--home", str(self.path), *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | self.env, **options)

    def start(self, *arguments):
        """Start `serve` and wait until it listens. The caller ends it."""
        log = self.folder / f"serve-{time.monotonic_ns()}.log"
        with log.open("wb") as output:
            process = self.spawn("serve", *arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"listening on (http://[\w.:\[\]]+)", log.read_text())

        try:
            return Served(process, eventually(address)[1], log)
        except BaseException:
            process.kill()
            raise

    @contextmanager
    def serving(self, *arguments):
        """`serve`, which has to end cleanly on SIGTERM unless the test killed it."""
        served = self.start(*arguments)
        try:
            yield served
            if served.process.returncode is None:
                served.process.send_signal(signal.SIGTERM)
                assert served.process.wait(30) == 0
            assert "Traceback" not in served.log.read_text()
        finally:
            served.kill()
            print(served.log.read_text(), file=sys.stderr)


def command_executor(script, folder, extra=""):
    """The [executor] table for a Python script, which finds its briefing in `turn` and can `call(tool=...)`."""
    prelude = "import json, sys\nturn = json.load(sys.stdin)\ndef call(**c): print(json.dumps(c), flush=True)\n"
    (folder / "agent.py").write_text(prelude + script, "utf-8")
    command = json.dumps([sys.executable, "-IS", str(folder / "agent.py")])
    return f'[executor]\nkind = "command"\nsandbox = "none"\ncommand = {command}\n{extra}\n'
