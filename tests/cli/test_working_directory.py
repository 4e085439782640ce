"""No command depends on the directory that it is given in."""

import os
import shlex
import subprocess

import pytest

from tests.support.home import INBOX, PROGRAM, Mandated, command_executor, eventually, message

COMMITS = """
import subprocess
subprocess.run("touch fix && git add . && git commit -qm Fix", shell=True, check=True)
call(tool="report", status="ready", summary="Fixed.", pull_request={"title": "Fix", "body": ""})
"""
# Root reads any directory, unless it gives up the capabilities to.
AS_A_USER = "setpriv --bounding-set=-dac_override,-dac_read_search" if os.geteuid() == 0 else ""


@pytest.mark.parametrize("spoil", ['rmdir "$PWD"', "chmod 0 ."])
def test_the_service_and_commands_work_from_a_directory_that_is_deleted_or_unreadable(tmp_path, spoil):
    def start(*arguments, **options):
        (here := tmp_path / f"here-{len(started)}").mkdir()
        command = shlex.join([PROGRAM, "--home", str(mandated.path), *map(str, arguments)])
        started.append(subprocess.Popen(f"{spoil} && exec {AS_A_USER} {command}", shell=True, cwd=here, **options))
        return started[-1]

    def succeed(*arguments):
        assert start(*arguments).wait() == 0, arguments

    begin = "git init -q shop && git -C shop -c user.name=a -c user.email=a@example.org commit -qm Begin --allow-empty"
    subprocess.run(begin, shell=True, check=True, cwd=tmp_path)
    config = INBOX + f'repository = "{tmp_path}/shop"\n' + command_executor(COMMITS, tmp_path, "keep_days = 0")
    mandated, started = Mandated(tmp_path, config), []
    mandated.ingest(message(1, 1, "alice", "@agent fix it"))
    service = start("serve")
    try:
        eventually(lambda: service.poll() is not None or mandated.phase() == "awaiting_review")
        for command in (["status"], ["pause"], ["stop", "T-1"], ["backup"]):
            succeed(*command)
    finally:
        service.terminate()
    assert service.wait() == 0
    for command in (["resume"], ["run"]):
        succeed(*command)
    assert not list(mandated.path.glob("workspaces/*"))
