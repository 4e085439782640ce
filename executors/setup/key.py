"""Which Tickets may share a result of the set-up command."""

import hashlib
import os
from collections.abc import Mapping
from typing import Final

from executors.git.mirror import Heads
from executors.port import Repository
from executors.sandbox import standalone
from executors.sandbox.launcher import Sandbox

_FORMAT: Final = 2
"""Raise it when a result is stored differently, or a new clone no longer looks the same."""


def starts_from_default_branch(repository: Repository, heads: Heads) -> bool:
    """Any other base may be somebody's pull request, or an agent's branch."""
    is_default = repository.base in (None, repository.default_branch)
    return is_default and not (repository.start or repository.borrowed or repository.published or heads.branch)


def result_key(sandbox: Sandbox, base: str, refs: bytes, variables: Mapping[str, str]) -> str:
    """A hash of all that the host gives the command.

    `refs` lists the clone's HEAD and its tags, from which tools take a version. `variables` have their placeholders.
    """
    settings, supplies = sandbox.settings, sandbox.workspace.supplies
    command = sandbox.resolve(settings.setup)
    files = [(path, path.stat()) for path in sandbox.files_named_by((*command, *settings.read_only))]
    facts = (
        (_FORMAT, standalone.PYTHON),
        (sandbox.mirror, base, refs),
        # A Ticket may lack Git LFS contents or a private submodule that another one got. Names are content hashes.
        sorted(path.relative_to(supplies) for path in supplies.rglob("*")),
        (settings, command, sorted(variables.items()), sandbox.environ.get("PATH", os.defpath)),
        [(path, file.st_ino, file.st_size, file.st_ctime_ns) for path, file in files],
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
