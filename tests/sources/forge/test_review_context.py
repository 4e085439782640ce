"""What an agent is told about an inline comment, and about a red check."""

from types import SimpleNamespace

import msgspec
import pytest

from eventlog.outside_text.visible import visible_text
from sources.forge.ci_logs import TAIL_CHARACTERS, log_tail
from sources.forge.payloads import Comment
from sources.forge.review_comments import commented_code
from sources.gitea.timeline import inline_comments

HUNK = "@@ -39,4 +40,5 @@ def f():\n a\n-old\n+b\n+<!-- c -->\n d\n+~~~\n\\ No newline at end of file"
RANGE = {"original_start_line": 41, "original_line": 44, "side": "RIGHT", "start_side": "RIGHT"}
CODE = "\n\n~~~~diff\n+b\n+<!-- c -->\n d\n+~~~\n~~~~"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (RANGE | {"start_line": 51, "line": 54}, "lines 51 to 54 of the new version)" + CODE),
        (
            RANGE | {"original_commit_id": "abc"},
            "lines 41 to 44 of the new version as of commit abc; outdated: the code has changed since)" + CODE,
        ),
        (
            RANGE | {"original_start_line": 40, "start_line": 40, "line": 44, "start_side": "LEFT"},
            "from line 40 of the old version to line 44 of the new version)" + CODE.replace("+b", "-old\n+b"),
        ),
        (
            {"line": 40, "side": "LEFT", "diff_hunk": "@@ -39,4 +40,5 @@\n a\n-old"},
            "line 40 of the old version)\n\n~~~diff\n-old\n~~~",
        ),
        ({"line": 1, "subject_type": "file"}, "the whole file)"),
    ],
)
def test_an_inline_comment_has_its_range_its_side_and_its_code(fields, expected):
    comment = msgspec.convert({"id": 1, "path": "a.py", "diff_hunk": HUNK} | fields, Comment)
    assert visible_text(commented_code(comment)) == f"(On a.py, {expected}"


@pytest.mark.anyio
async def test_a_range_on_forgejo_is_its_first_line_and_a_count():
    async def get(_, kind):
        fields = {"id": 1, "path": "a.py", "diff_hunk": HUNK, "position": 41, "extra_lines_count": 3}
        return msgspec.convert([fields], kind)

    (comment,) = await inline_comments(SimpleNamespace(get=get), 1, SimpleNamespace(id=1, submitted_at=None))
    assert visible_text(commented_code(comment)) == "(On a.py, lines 41 to 44 of the new version)" + CODE


async def lines(*texts):
    for text in texts:
        yield text


@pytest.mark.anyio
async def test_a_logs_end_has_no_terminal_codes_no_password_and_no_half_of_a_secret():
    noisy = (
        "2026-01-01T00:00:00.1Z \x1b[?25l\x1b[38:5:1mto\x1b(B\x1b[mken \x1b]8;;http://x\x1b\\at\x1b]0;t\x07 git://a:b@c"
    )
    assert await log_tail(lines(noisy)) == "The end of its log:\ntoken at git://[secret]@c"

    tail = await log_tail(lines("word " * 9_000 + "the-long-secret " + "x" * (TAIL_CHARACTERS - 16) + " the end"))
    assert ("secret" in tail, tail.endswith("the end"), len(tail) < TAIL_CHARACTERS + 30) == (False, True, True)
