import re
import tomllib

import msgspec
import pytest

from executors.settings import AgentModelSettings, CommitSettings, ExecutorSettings, TemporalSettings

PAGES = (
    "executors.md",
    "reference/executors.md",
    "sandbox.md",
    "reference/sandbox.md",
    "workers.md",
    "reference/workers.md",
)
TABLES = (ExecutorSettings, AgentModelSettings, CommitSettings, TemporalSettings)
LEAST = {"kind": "command", "command": ["agent"]}


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"command": []}, r"\$.command"),
        ({"sandbox": "off"}, r"\$.sandbox"),
        ({"hosts": ["https://packages.example.org"]}, "'https://packages.example.org' is not a host"),
        ({"hosts": ["*"]}, "is not a host"),
        ({"env": {"URL": "{model_url}"}}, r"no \[executor.model\]"),
        ({"model": {"base_url": "api.example.com"}}, r"\$.model.base_url"),
    ],
)
def test_bad_settings_are_refused_with_their_place(table, complaint):
    with pytest.raises(msgspec.ValidationError, match=complaint):
        msgspec.convert(LEAST | table, ExecutorSettings)


def test_the_manual_names_every_key_and_its_examples_load(pytestconfig):
    manual = "".join((pytestconfig.rootpath / "docs" / page).read_text() for page in PAGES)
    files = [tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]
    examples = [each for file in files for each in file.get("executors", {"default": file.get("executor")}).values()]
    keys = [key for table in TABLES for key in table.__struct_fields__]

    assert {msgspec.convert(LEAST | each, ExecutorSettings).kind for each in examples} == {"command", "acp"}
    assert [key for key in keys if f"`{key}`" not in manual and f"`[executor.{key}]`" not in manual] == []
