"""Commands as real processes, without the second that each would spend on imports: they are forks of one process.

Run as a script, this file is that process. It imports nothing of the tests, since it may run another release.
"""

import atexit
import json
import os
import pkgutil
import signal
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory


def run_forked(arguments, env, *, site=None, patches=None, dies_after=None):
    """Returns the exit status, the output and the errors.

    `site` is the folder of another release. `patches` maps "module name" to a value. With `dies_after`, which is
    "module function count", the process gets SIGKILL when that many calls of the function have returned.
    """
    parent = _parent(site)
    with TemporaryDirectory() as folder:
        outputs = [str(Path(folder, name)) for name in ("out", "err")]
        job = [list(map(str, arguments)), os.environ | env, outputs, patches or {}, dies_after]
        try:
            print(json.dumps(job), file=parent.stdin, flush=True)
            status = int(parent.stdout.readline())
        except BaseException:
            # After a test's timeout, the next test would read this command's status.
            _parent.cache_clear()
            raise
        return status, *(Path(each).read_text() for each in outputs)


@cache
def _parent(site):
    env, pipe = os.environ | ({"PYTHONPATH": str(site)} if site else {}), subprocess.PIPE
    process = subprocess.Popen([sys.executable, "-P", __file__], env=env, stdin=pipe, stdout=pipe, text=True)
    atexit.register(process.communicate)
    return process


def _die_after(owner, name, count):
    function, calls = getattr(pkgutil.resolve_name(owner), name), []

    def call_and_die(*arguments, **options):
        calls.append(function(*arguments, **options))
        if len(calls) == int(count):
            os.kill(os.getpid(), signal.SIGKILL)
        return calls[-1]

    setattr(pkgutil.resolve_name(owner), name, call_and_die)


def _become(arguments, env, outputs, patches, dies_after):
    sys.argv[1:] = arguments
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    for target, value in patches.items():
        owner, name = target.split()
        setattr(pkgutil.resolve_name(owner), name, value)
    if dies_after:
        _die_after(*dies_after.split())
    status = import_module("mandated.cli.main").main()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    for module in pkgutil.iter_modules(import_module("mandated.cli").__path__, "mandated.cli."):
        import_module(module.name)
    for name in ("alembic.command", "sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql", "psycopg"):
        import_module(name)
    for line in sys.stdin:
        if not (child := os.fork()):
            _become(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
