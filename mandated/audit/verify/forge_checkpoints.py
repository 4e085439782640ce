"""Compares the checkpoints that a forge holds in a pull request's body with the log."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from eventlog.events import LogRestored
from eventlog.store import Log
from mandated.audit.verify.signatures import Checkpoint, signature_problem

CheckpointState = Literal["ok", "restored", "cut", "rewritten", "edited", "removed", "other_key"]


class ForgeCheckpoints:
    def __init__(self, log: Log, trusted: str | None) -> None:
        self._log, self._trusted, self._head = log, trusted, log.head().position
        self._restores = [(each, each.event) for each in log.about("log") if isinstance(each.event, LogRestored)]

    def check(self, found: Sequence[str], written: int | None) -> list[tuple[CheckpointState, str]]:
        """`written` is the position of the latest checkpoint that, by the log, went into this body."""
        results: list[tuple[CheckpointState, str]] = []
        positions = set()
        for text in found:
            try:
                checkpoint = msgspec.json.decode(text, type=Checkpoint)
            except msgspec.DecodeError:
                results.append(("edited", "A checkpoint in the body was edited, and cannot be read."))
            else:
                positions.add(checkpoint.position)
                results.append(self._compare(checkpoint))
        if written is not None and written not in positions and all(state != "edited" for state, _ in results):
            results.append(("removed", f"The checkpoint at position {written} was removed from the body."))
        return results

    def _compare(self, checkpoint: Checkpoint) -> tuple[CheckpointState, str]:
        position = checkpoint.position
        it = f"The checkpoint at position {position}"
        if signature_problem(checkpoint, None):
            return "edited", f"{it} was edited: it does not match its signature."
        if checkpoint.public_key != self._trusted:
            return "other_key", (
                f"{it} was signed with another key, {checkpoint.public_key}. Another installation uses this bot, "
                "signing.key was replaced, or someone replaced the checkpoint."
            )
        if position <= self._head and any(row[5] == checkpoint.hash for row in self._log.page(position - 1, 1)):
            return "ok", f"{it} matches the log."
        for logged, restore in self._restores:
            if restore.position < position and checkpoint.at <= logged.at:
                return "restored", (
                    f"{it} is from the log that a restore replaced at {logged.at}, with a backup that ended at "
                    f"position {restore.position}. Event {logged.position} records it."
                )
        if position > self._head:
            return "cut", f"{it} is past the log's end at {self._head}: the log was cut."
        return "rewritten", f"{it} has another hash than the log: the log was cut or rewritten there or earlier."
