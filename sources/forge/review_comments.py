"""Says which code an inline comment is about."""

import re
from typing import Final

from sources.forge.payloads import Comment

_MAX_CODE_CHARACTERS: Final = 8_000
_VERSIONS: Final[dict[str | None, str]] = {"LEFT": " of the old version", "RIGHT": " of the new version"}
_HUNK_START: Final = re.compile(r"@@ -([0-9]{1,10})\S* \+([0-9]{1,10})")


def commented_code(comment: Comment) -> str:
    """The file, the range and the side, and then the lines as the reviewer saw them."""
    if comment.subject_type == "file" or not (comment.line or comment.original_line):
        return f"(On {comment.path}, the whole file)"
    where = f"(On {comment.path}, {_range(comment)})"
    if not (code := "\n".join(_lines(comment))):
        return where
    if len(code) > _MAX_CODE_CHARACTERS:
        code = f"{code[:_MAX_CODE_CHARACTERS]}\n[cut here]"
    # Tildes, so that it cannot close a block of backticks that the comment left open.
    fence = "~" * max([3, *(len(run) + 1 for run in re.findall("~+", code))])
    return f"{where}\n\n{fence}diff\n{code}\n{fence}"


def _range(comment: Comment) -> str:
    first, last = (
        (comment.start_line, comment.line) if comment.line else (comment.original_start_line, comment.original_line)
    )
    version = _VERSIONS.get(comment.side, "")
    if first and _spans_both_sides(comment):
        lines = f"from line {first}{_VERSIONS.get(comment.start_side, '')} to line {last}{version}"
    else:
        lines = f"lines {first} to {last}{version}" if first and first != last else f"line {last}{version}"
    if comment.line:
        return lines
    commit = f" as of commit {comment.original_commit_id[:12]}" if comment.original_commit_id else ""
    return f"{lines}{commit}; outdated: the code has changed since"


def _lines(comment: Comment) -> list[str]:
    """A comment's hunk ends with its last line, and keeps the numbers from when it was written."""
    header, *hunk = (comment.diff_hunk or "").removesuffix("\n").split("\n")
    hunk = [line for line in hunk if not line.startswith("\\")]
    first, last = (
        (comment.original_start_line, comment.original_line)
        if comment.original_start_line
        else (comment.start_line, comment.line)
    )
    is_old = (comment.start_side or comment.side) == "LEFT"
    on_side = [index for index, line in enumerate(hunk) if not line.startswith("+" if is_old else "-")]
    if first and _spans_both_sides(comment) and (start := _HUNK_START.match(header)):
        skipped = max(0, first - int(start[1 if is_old else 2]))
        return hunk[on_side[skipped] :] if skipped < len(on_side) else hunk
    count = max(1, last - first + 1) if first and last else 1
    return [hunk[index] for index in on_side[-count:]]


def _spans_both_sides(comment: Comment) -> bool:
    return comment.start_side not in (None, comment.side)
