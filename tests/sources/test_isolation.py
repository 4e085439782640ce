"""A new Source touches only its folder and `kinds.py`, so no code elsewhere may import or name one."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KINDS = sorted(path.parent.name for path in ROOT.glob("sources/*/settings.py"))
PACKAGES = ("eventlog", "projections", "executors", "migrations", "mandated")

# "inbox" is also an everyday word, and help texts use it in examples. It counts as a package or as a whole string.
BRANDS = "|".join(kind for kind in KINDS if kind != "inbox")
NAMES_A_SOURCE = re.compile(rf"{BRANDS}|sources\.inbox|^inbox$|InboxSettings", re.IGNORECASE)
# These are not Sources: a folder in the agent's repository, and the product's one-line description.
NOT_A_SOURCE = re.compile(rf"^\.({BRANDS})/|^Runs a coding agent on requests from ")
# Messages of every Source are read as GitHub-flavoured Markdown.
MARKDOWN = ROOT / "eventlog" / "outside_text"


def sources_named(code):
    """Imports, identifiers and strings. Comments and docstrings may give a Source as an example."""
    nodes = list(ast.walk(ast.parse(code)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)}
    words = [value for node in nodes if node not in docstrings for _, value in ast.iter_fields(node)]
    return [
        word for word in words if isinstance(word, str) and NAMES_A_SOURCE.search(word) and not NOT_A_SOURCE.match(word)
    ]


def test_no_code_outside_sources_imports_or_names_a_source():
    modules = [path for package in PACKAGES for path in ROOT.glob(f"{package}/**/*.py") if MARKDOWN not in path.parents]
    found = {str(path.relative_to(ROOT)): names for path in modules if (names := sources_named(path.read_text()))}
    assert found == {}


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_imports_no_other(kind):
    """import-linter checks this too, but only for the Sources that its contract lists."""
    code = "".join(path.read_text() for path in ROOT.glob(f"sources/{kind}/**/*.py"))
    imported = re.findall(r"(?:from|import) sources(?:\.| import )(\w+)", code)
    assert set(imported) & set(KINDS) == {kind}


@pytest.mark.parametrize(
    "code",
    [
        "from sources.inbox.source import Inbox",
        "from sources import inbox",
        "from sources.kinds import FeishuSettings",
        "def init(github): ...",
        "url = f'https://github.com/{name}'",
        "kind == 'inbox'",
    ],
)
def test_the_check_notices(code):
    assert sources_named(code)
