"""Pushes that are made up, for tests of approvals at the Engine's level."""

from eventlog.file_changes import FileChanges, FileVersion
from mandated.engine.authority.places import places_of
from mandated.engine.work import approvals


def versions(files):
    return frozenset(FileVersion(path, "100644", content) for path, content in files.items())


def changes(commit, files, before=None):
    """One new commit that writes `files`, on a branch that had written `before`. Both give the content by path."""
    before = before or {}
    return FileChanges(commit, {commit: versions(files)}, versions(before | files), versions(before), frozenset(files))


def try_to_push(world, planned, ticket="T-1"):
    """What the service does just before a push. Returns whether it may go out; if not, the commit is held."""
    places = places_of(world.state, world.ticket(ticket))
    guards = approvals.guards_at(world.state.policy_in_force, places)
    push = approvals.Inspection(planned.commit, places, guards, approvals.touches_of(guards, planned))
    if approvals.may_push(world.state, ticket, push):
        return True
    world.act(approvals.hold, ticket, world.ticket(ticket).publishing, push, "The diff.")
    return False
