import os
import shutil

import pytest

from tests.executors.rig import MODEL_KEY, TOKEN, Rig

pytestmark = pytest.mark.anyio


def plant(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("planted\n")
    return " ".join(map(str, paths))


@pytest.mark.parametrize(("sandbox", "readable"), [("none", 4), ("bubblewrap", 0)])
async def test_the_home_the_operators_folder_and_other_tickets_are_invisible(tmp_path, sandbox, readable):
    rig = Rig(tmp_path, sandbox=sandbox)
    files = plant(
        rig.home / "mandated.db",
        rig.home / "workspaces/T-2/work/notes",
        rig.operator_home / ".ssh/key",
        tmp_path / "elsewhere",
    )

    assert (await rig.output(f"cat {files}; true")).count("planted") == readable


@pytest.mark.parametrize("through_a_link", [False, True])
async def test_a_read_only_folder_does_not_reveal_the_homes_inside_it(tmp_path, through_a_link):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to(real)
    shown = link if through_a_link else real
    rig = Rig(real, read_only=[str(shown), "~/.nvm"])
    hidden = plant(shown / "home/mandated.db", shown / "operator/.ssh/key")
    visible = plant(shown / "tool", rig.operator_home / ".nvm/node")

    assert "planted" not in await rig.output(f"cat {hidden}; true")
    assert await rig.output(f"cat {visible}") == "planted\nplanted\n"


async def test_only_the_directory_and_the_agents_home_keep_what_is_written(tmp_path):
    tool = tmp_path / "tools/tool"
    plant(tool)
    rig = Rig(tmp_path, read_only=[str(tool.parent)])

    await rig.output(f'echo 1 > here; echo 2 > ~/state; echo 3 > /tmp/scratch; echo 4 > {tool}; echo 5 >> "$0"; true')

    assert (tool.read_text(), (rig.home / "agent.sh").read_text()[-4:]) == ("planted\n", "true")
    assert await rig.output("cat here ~/state; test ! -e /tmp/scratch") == "1\n2\n"
    assert (
        await rig.output("for place in / /usr /etc ../sockets ../standalone; do test ! -w $place || echo $place; done")
        == ""
    )


async def test_no_process_in_the_sandbox_holds_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    model = {"base_url": "http://127.0.0.1:1/v1", "api_key_env": "AGENT_MODEL_KEY"}
    rig = Rig(tmp_path, model=model, env={"KEY": "{model_key}"})

    await rig.output("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen; true")

    seen = (rig.work / "seen").read_text()
    assert "KEY=" in seen
    assert TOKEN not in seen
    assert MODEL_KEY not in seen


async def test_a_program_in_a_hidden_folder_is_named_with_the_remedy(tmp_path):
    async def run(**table):
        rig = Rig(tmp_path, command=["my-agent"], **table)
        program = rig.operator_home / ".nvm/bin/my-agent"
        program.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("true"), program)
        rig.environ["PATH"] += f":{program.parent}"
        return await rig.run()

    assert "my-agent is not on the agent's PATH; add the folder" in (await run()).cause
    assert (await run(read_only=["~/.nvm"])).outcome == "finished"


@pytest.mark.parametrize(
    ("bwrap", "advice"),
    [
        (None, "apt install bubblewrap"),
        ("echo 'bwrap: Unknown option --disable-userns' >&2; exit 1", "install bubblewrap 0.8 or newer"),
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "-r /etc/apparmor.d/bwrap-userns-restrict"),
        ("echo 'bwrap: No permissions' >&2; exit 1", "--security-opt systempaths=unconfined"),
    ],
)
async def test_without_a_working_bubblewrap_the_turn_does_not_run(tmp_path, bwrap, advice):
    rig = Rig(tmp_path)
    rig.environ["PATH"] = str(tmp_path)
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}")
        (tmp_path / "bwrap").chmod(0o700)

    result = await rig.run("echo > ran")

    assert result.outcome == "not_started"
    assert advice in result.cause
    assert 'sandbox = "none"' not in result.cause
    assert not (rig.work / "ran").exists()
    assert [(each.level, each.message) for each in await rig.executor.check()] == [("problem", result.cause)]


@pytest.mark.parametrize(
    ("table", "complaints"),
    [
        ({}, []),
        ({"sandbox": "none"}, [("warning", "sandbox")]),
        ({"network": "open"}, [("warning", "sandbox")]),
        ({"read_only": ["missing"]}, [("problem", "sandbox")]),
        ({"command": ["/no/such/agent"]}, [("problem", "agent")]),
        ({"pass_env": ["UNSET"]}, [("warning", "agent")]),
        ({"model": {"base_url": "http://127.0.0.1:1", "api_key_env": "UNSET"}}, [("problem", "agent")]),
    ],
)
async def test_the_check_finds_what_a_turn_would_meet(tmp_path, table, complaints):
    rig = Rig(tmp_path, **table)

    findings = await rig.executor.check()

    assert [(each.level, each.subject) for each in findings if each.level != "ok"] == complaints
    assert await rig.executor.workspaces() == []


async def test_discarding_removes_whatever_the_agent_made_and_keeps_the_transcripts(tmp_path):
    rig = Rig(tmp_path)
    outside = tmp_path / "outside/file"
    plant(outside)
    outside.chmod(0o400)
    await rig.output(f"ln -s {outside.parent} link; mkdir -p $(printf 'd/%.0s' $(seq 1500)); chmod 0 d ~")
    await rig.output(ticket="T-2")

    await rig.executor.discard("T-1")
    await rig.executor.discard("T-1")

    assert await rig.executor.workspaces() == ["T-2"]
    assert outside.stat().st_mode & 0o777 == 0o400
    assert rig.transcript_path.exists()


async def test_an_agent_that_shuts_itself_out_of_its_folders_gets_another_turn(tmp_path):
    rig = Rig(tmp_path)
    await rig.output("echo kept | tee draft > ~/state; chmod 0 ~ .")

    assert await rig.output("cat draft ~/state") == "kept\nkept\n"


async def test_a_program_is_followed_through_its_links_and_nothing_beside_them_shows(tmp_path):
    """A virtual environment's interpreter is such a link, to a Python that is often in the operator's folder."""
    rig = Rig(tmp_path, command=["venv/bin/tool", "agent.sh"], read_only=["venv"])
    hidden = plant(rig.operator_home / "bin/secret")
    (rig.operator_home / "bin/tool3").symlink_to(shutil.which("sh"))
    (rig.home / "venv/bin").mkdir(parents=True)
    (rig.home / "venv/bin/tool3").symlink_to(rig.operator_home / "bin/tool3")
    (rig.home / "venv/bin/tool").symlink_to("tool3")

    assert await rig.output(f"test ! -e {hidden} && echo ran") == "ran\n"


async def test_a_service_that_runs_as_root_shows_only_what_any_user_may_read_or_what_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    tools = tmp_path / "tools"
    hidden, shown = [tools / "etc/key", tools / "private/notes"], [tools / "etc/tool", tools / "etc/named"]
    plant(*hidden, *shown)
    for path in (tools, tools / "etc", *shown, *hidden):
        path.chmod(0o755)
    for path in (tools / "etc/key", tools / "private", tools / "etc/named"):
        path.chmod(0o700)
    rig = Rig(tmp_path, read_only=[str(tools), str(tools / "etc/named")])

    assert (await rig.output(f"grep -rls planted {tools} | sort")).split() == sorted(map(str, shown))


async def test_a_folder_of_the_system_can_be_shown_whole_but_not_the_root(tmp_path):
    await Rig(tmp_path, read_only=["/etc"]).output("test -e /etc/shells")

    result = await Rig(tmp_path, read_only=["/"]).run()

    assert result.outcome == "not_started"
    assert result.cause == "/ would cover the sandbox's own /proc; name the folders in it under read_only"
