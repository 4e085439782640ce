"""A command imports only what it uses. `make bench` has the times."""

import re
import subprocess

import pytest

SERVICE = {"anyio", "httpx", "starlette", "jinja2", "cryptography", "alembic", "pyromark", "mandated.service.writer"}
NOT_FOR_READING = SERVICE | {"sqlalchemy.dialects.postgresql", "markdown_it", "projections.folds"}
NOT_FOR_HELP = NOT_FOR_READING | {"sqlalchemy", "eventlog"}


@pytest.mark.parametrize(
    ("arguments", "said", "unwanted"),
    [
        ("--help", "List Tickets.", NOT_FOR_HELP),
        ("--version", "0.", NOT_FOR_HELP),
        ("tikets", "did you mean `tickets`?", NOT_FOR_HELP),
        ("tickets --help", "--phase", NOT_FOR_READING),
        ("decisions", "No Decisions.", NOT_FOR_READING),
        ("status", "Nothing needs a person.", NOT_FOR_READING | {"rich", "mandated.engine.work.tickets"}),
        ("why T-1", "T-1", NOT_FOR_READING | {"rich"}),
        ("log", "policy.changed", NOT_FOR_READING | {"rich"}),
    ],
)
def test_the_heavy_modules_stay_out(mandated, arguments, said, unwanted):
    mandated.env["PYTHONPROFILEIMPORTTIME"] = "1"
    process = mandated.spawn(*arguments.split(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    output = process.communicate()[0]

    imported = set(re.findall(r"import time: .*\| +([\w.]+)", output))
    assert "cyclopts" in imported
    assert said in output
    # `import_module` is not reported, but what that module imports is.
    assert {name for name in unwanted if any(f"{each}.".startswith(f"{name}.") for each in imported)} == set()
