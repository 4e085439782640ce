"""Reads why a push failed, and decides who can fix it: the agent, a person, or another attempt."""

import re
from typing import Final

from executors.port import Blocked, ExecutorError, Refusal, Repository
from executors.sandbox.processes import ProcessResult

_REASON_CHARACTERS: Final = 1_500
# GitHub's check for workflow files can time out, and another push can get there first.
_TEMPORARY: Final = re.compile(
    r"Unable to determine if workflow can be|is at \w+ but expected|incorrect old value|reference already exists"
    r"|\.lock': File exists|Internal Server Error\)"
)
_NO_ACCESS: Final = re.compile(
    r"returned error: 4(?:0[1345]|13|2[23])|HTTP 413|Authentication failed|could not read Username"
    r"|permission.{0,200} denied|not (?:allowed|authorized)|archived|read.only|repository.{0,200} not found",
    re.IGNORECASE,
)
_NEEDS_A_PERSON: Final = re.compile(
    r"signature|\b(?:un)?signed\b(?!.off)|unverified|\bgpg\b|permission|not allowed to push|archived", re.IGNORECASE
)
_ABOUT_THE_COMMITS: Final = re.compile(
    r"commit message|commits? must|signed.off|merge commits?|linear history|force.push|non-fast-forward"
    r"|file size|large files?|too large|HTTP 413|error: 413|secret|protected file",
    re.IGNORECASE,
)


def push_error(push: ProcessResult, repository: Repository) -> Exception:
    """A rejection needs a person, unless its reason is plainly something that other commits would avoid."""
    report = push.output.decode(errors="replace")
    rejection = re.search(r"\[remote rejected\] *(.*)", report)
    said = f"{rejection[1] if rejection else ''}\n{push.error_text}"
    if _TEMPORARY.search(said) or not (rejection or _NO_ACCESS.search(said)):
        return ExecutorError(f"could not push {repository.branch}: {said.strip()}")
    if not rejection and re.search(r"^fatal: repository .* not found", said, re.MULTILINE):
        return Blocked(
            f"The push to {repository.branch} failed, because git did not find the repository. Check that it exists, "
            "that its code is not turned off in its settings, and that the bot has write access."
        )
    reason = _reason(said, repository.url)
    kind = Refusal if _ABOUT_THE_COMMITS.search(reason) and not _NEEDS_A_PERSON.search(reason) else Blocked
    return kind(f"The repository rejected the push to {repository.branch}: {reason}")


def _reason(said: str, url: str) -> str:
    """The remote's words on one line. They may be posted on a Thread, so the repository's address is left out."""
    lines = (re.sub(r"^(remote: *)?(error: *)?", "", line).strip() for line in said.splitlines())
    text = " ".join(dict.fromkeys(line for line in lines if line and not line.startswith("failed to push")))
    return re.sub(r"'\w+://[^']*'", "the repository", text).replace(url, "the repository")[:_REASON_CHARACTERS]
