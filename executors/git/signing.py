"""Replaces the agent's commits with the ones to publish: signed, and closing no issue but the Ticket's own.

The same commits always give the same result.
"""

import hashlib
import re
import zlib
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from eventlog.outside_text.closing_words import without_closing_words
from executors.git.branch import Branch
from executors.git.commit_checks import MAX_COMMITS, is_ours
from executors.git.mirror import object_format
from executors.git.signing_key import BadSigningKey, SigningKey
from executors.port import Blocked, Refusal
from executors.sandbox.workspace import SignedCommits
from executors.settings import CommitSettings


@asynccontextmanager
async def signing(branch: Branch, settings: CommitSettings, home: Path, tip: str) -> AsyncIterator[str]:
    """Add the final copies of the agent's new commits to the quarantine, and give their tip. Raises Blocked.

    Check the commits inside the block. If that refuses them, the agent does not get the signatures.
    """
    quarantine, checkout, key_file = branch.quarantine, branch.checkout, settings.signing_key_in(home)
    others = ["--branches", *filter(None, [checkout.start]), *checkout.old_bases]
    new, seen = await quarantine.commits(tip, without=others), set(checkout.seen)
    ids = [commit.id for commit in new if is_ours(commit, settings) and commit.id not in seen]
    # The checks refuse a branch with more.
    if not 0 < len(ids) <= MAX_COMMITS:
        yield tip
        return
    bodies = await quarantine.contents(ids, limit=settings.max_megabytes * 1024**2)
    try:
        new_ids, pack = await anyio.to_thread.run_sync(
            lambda: _copy_all(bodies, SigningKey(key_file) if key_file else None, branch.repository.own_issue)
        )
    except BadSigningKey as error:
        raise Blocked(f"The commits cannot be signed: {error}.") from None
    if not new_ids:
        yield tip
        return
    await quarantine.add_pack(pack)
    signed = SignedCommits(tip, new_ids.get(tip, tip), pack)
    try:
        yield signed.tip
    except Refusal as refusal:
        old_ids = {new[:12]: old[:12] for old, new in new_ids.items()}
        raise type(refusal)(re.sub(r"\b[0-9a-f]{12}\b", lambda id: old_ids.get(id[0], id[0]), str(refusal))) from None
    branch.workspace.signed.write(signed)


def _copy_all(
    bodies: Mapping[str, bytes], key: SigningKey | None, own_issue: Collection[str]
) -> tuple[dict[str, str], bytes]:
    """Takes the commits oldest first. Returns the new id of each that changes, and a pack."""
    ids: dict[str, str] = {}
    signed: dict[str, bytes] = {}
    format = object_format(next(iter(bodies)))
    for id, body in bodies.items():
        if (commit := _copy(body, ids, key, own_issue, format)) is None:
            continue
        ids[id] = hashlib.new(format, b"commit %d\0%b" % (len(commit), commit), usedforsecurity=False).hexdigest()
        signed[ids[id]] = commit
    return ids, _pack(signed.values(), format)


def _copy(
    commit: bytes, new_ids: Mapping[str, str], key: SigningKey | None, own_issue: Collection[str], format: str
) -> bytes | None:
    """None if the commit can stay as it is."""
    head, _, written = commit.partition(b"\n\n")
    text = written.decode(errors="surrogateescape")
    message = without_closing_words(text, own_issue).encode(errors="surrogateescape")
    has_changed = message != written
    headers: list[bytes] = []
    # A line that starts with a space continues the header before it.
    for header in re.split(rb"\n(?! )", head.removesuffix(b"\n")):
        name, _, value = header.partition(b" ")
        if name == b"parent" and (parent := new_ids.get(value.decode(errors="replace"))):
            headers.append(f"parent {parent}".encode())
            has_changed = True
        elif not name.startswith(b"gpgsig"):
            headers.append(header)
    # A merge of a commit with its own signed copy would have the same parent twice.
    head = b"\n".join(dict.fromkeys(headers))
    if key is None:
        return b"%b\n\n%b" % (head, message) if has_changed else None
    signature = key.sign(b"%b\n\n%b" % (head, message)).replace(b"\n", b"\n ")
    return b"%b\n%b %b\n\n%b" % (head, b"gpgsig-sha256" if format == "sha256" else b"gpgsig", signature, message)


def _pack(commits: Collection[bytes], format: str) -> bytes:
    """See gitformat-pack(5). git could write it too, but would take one process for each commit."""
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(commits).to_bytes(4))
    for commit in commits:
        byte, size = 0x10 | len(commit) & 0x0F, len(commit) >> 4
        while size:
            pack.append(byte | 0x80)
            byte, size = size & 0x7F, size >> 7
        pack += bytes([byte]) + zlib.compress(commit)
    return bytes(pack + hashlib.new(format, pack, usedforsecurity=False).digest())
