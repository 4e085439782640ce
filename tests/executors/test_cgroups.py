"""Which cgroup the service takes over. A folder with the same files stands in for the kernel's."""

import os

import pytest

from executors.sandbox.cgroups import take_over


def cgroup(folder, controllers="cpuset cpu io memory pids", members=()):
    (folder / "cgroup.controllers").write_text(controllers)
    (folder / "cgroup.procs").write_text("\n".join(map(str, [os.getpid(), *members])))
    return folder


def test_the_service_moves_out_of_a_delegated_cgroup_and_turns_its_controllers_on(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    assert take_over(cgroup(tmp_path)) == tmp_path
    assert (tmp_path / "service/cgroup.procs").read_text() == str(os.getpid())
    assert sorted((tmp_path / "cgroup.subtree_control").read_text().split()) == ["+cpu", "+memory", "+pids"]


@pytest.mark.parametrize(
    ("user", "traits"),
    [(1000, {"controllers": "cpu pids"}), (1000, {"members": [os.getppid()]}), (0, {})],
    ids=["no memory controller", "shared with other programs", "root, and not delegated"],
)
def test_any_other_cgroup_is_left_alone(tmp_path, monkeypatch, user, traits):
    monkeypatch.setattr(os, "geteuid", lambda: user)

    assert take_over(cgroup(tmp_path, **traits)) is None
    assert sorted(os.listdir(tmp_path)) == ["cgroup.controllers", "cgroup.procs"]  # noqa: PTH208
