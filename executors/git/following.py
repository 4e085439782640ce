"""Moves a clone after what people did to its remote branch or its base, and tells the agent."""

from contextlib import suppress
from typing import Final

import anyio

from executors.git.branch import Upstream
from executors.sandbox.launcher import Sandbox
from executors.sandbox.processes import TooMuchOutput
from executors.sandbox.transcript import Transcript

_MAX_OUTPUT_BYTES: Final = 10_000
# By the words that follow.sh prints.
_NEWS: Final = {
    "pushed": "origin/{branch} has commits that your branch lacked. Your branch now includes them; keep them.",
    "removed": (
        "Someone removed or rewrote commits of origin/{branch}, by a force-push or by deleting the branch. Your branch "
        "no longer has them; they are on the local branch {backup}. Do not bring them back unless you are asked to."
    ),
    "replayed": "Your unpublished commits were applied on top. Check that they still work.",
    "conflict": "Your unpublished commits conflict with that, and are only on {backup}. Redo what is still needed.",
    "carried": "The unpublished commits of your earlier branch were applied to this one. Check that they still work.",
    "not-carried": "The unpublished commits of your earlier branch conflict with this one. Redo what is still needed.",
    "rebased": (
        "The base was force-pushed or changed. Your commits were rebased onto origin/{base}, without the old base's "
        "commits. Check that they still work."
    ),
    "not-rebased": (
        "The base was force-pushed or changed, and your commits conflict with it. Leave the old base's commits behind: "
        "run `git rebase --onto origin/{base} {old_base}` and resolve the conflicts."
    ),
    "stashed": "Your uncommitted changes conflict with that, and are in `git stash`.",
}
_FAILED: Final = (
    "The host could not update your clone. Make sure that your branch builds on origin/{branch}, if that exists, and "
    "has no commit that was removed from it or from origin/{base}."
)


async def follow(sandbox: Sandbox, transcript: Transcript, branch: str, upstream: Upstream, turn: int) -> None:
    """If it fails, the turn still runs: the agent can repair the clone, and the checks before a push still apply."""
    heads, backup, old_bases = upstream.heads, f"before-update-{turn}", upstream.old_bases
    rebase = "rebase" if upstream.may_rebase and old_bases else ""
    if not (upstream.required or upstream.removed or rebase or upstream.earlier):
        return
    arguments = [heads.base, heads.branch or "", upstream.required or "", rebase, " ".join(old_bases)]
    arguments.append(" ".join(upstream.earlier))
    news = [_FAILED]
    with anyio.move_on_after(sandbox.settings.setup_minutes * 60), suppress(TooMuchOutput):
        async with sandbox.start(sandbox.script("follow.sh", branch, backup, *arguments, *upstream.removed), {}) as git:
            finished = await git.finish(limit=_MAX_OUTPUT_BYTES)
        words = finished.output.decode(errors="replace").split()
        news = [text for word, text in _NEWS.items() if word in words] + [_FAILED] * bool(finished.status)
        if finished.status:
            transcript.note(f"updating the clone failed: {finished.error_text}")
    if news:
        names = {"branch": branch, "backup": backup, "base": heads.base_name, "old_base": "".join(old_bases[-1:])}
        notice = " ".join(news).format(**names)
        transcript.note(notice)
        sandbox.workspace.add_notice(f"A note on your clone, from before turn {turn}: {notice}")
