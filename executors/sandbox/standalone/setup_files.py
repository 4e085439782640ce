"""Carries what the set-up command did to one new clone and HOME over to another. Runs in the sandbox.

setup_files.py list              prints the state of both folders
setup_files.py pack <STATE       prints what has changed since: removed paths, folders and times, then a tar archive
setup_files.py unpack <CHANGES   makes the same changes

`pack` exits with status 3, and the reason on standard error, if the changes would be wrong in another clone.
"""

import hashlib
import marshal
import os
import shutil
import stat
import subprocess
import sys
from typing import Final, NoReturn

NOT_REUSABLE_STATUS: Final = 3

_FOLDERS: Final = (b"work", b"home")
_INDEX: Final = b"work/.git/index"
# Each clone has its own branch, and its own view of origin.
_HISTORY: Final = tuple(
    b"work/.git/" + name
    for name in (b"HEAD", b"objects/", b"refs/", b"packed-refs", b"reftable/", b"logs/", b"shallow", b"worktrees/")
)
_LENGTH_BYTES: Final = 8

Files = dict[bytes, tuple[int, int, int, int]]
"""The mode, inode, size and ctime of each. A program can fake the modification time, but not ctime."""


def list_files() -> Files:
    """A folder comes before what is in it. Links are not followed."""
    files, pending = {}, list(_FOLDERS)
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                file = entry.stat(follow_symlinks=False)
                # A socket is of no use without the process that listened on it.
                if not stat.S_ISSOCK(file.st_mode):
                    files[entry.path] = file.st_mode, file.st_ino, file.st_size, file.st_ctime_ns
                if stat.S_ISDIR(file.st_mode):
                    pending.append(entry.path)
    # Even `git status` rewrites it, and what it says about the files' inodes holds only here.
    files.pop(_INDEX, None)
    return files


def staged_files() -> bytes:
    listing = subprocess.run(["git", "-C", "work", "ls-files", "-z", "-v", "--stage"], capture_output=True, check=False)
    return hashlib.sha256(listing.stdout).digest()


def pack(before: Files, staged: bytes) -> None:
    if not shutil.which("tar"):
        _refuse("tar is not installed")
    try:
        after = list_files()
    except OSError as error:
        _refuse(f"it left a folder that cannot be read ({error.strerror})")
    changed = [path for path in after if after[path] != before.get(path)]
    removed = [path for path in before if path not in after or stat.S_IFMT(before[path][0] ^ after[path][0])]
    files = [path for path in changed if not stat.S_ISDIR(after[path][0])]
    if any(path.startswith(_HISTORY) for path in (*removed, *files)) or staged_files() != staged:
        _refuse("it changed the clone's commits, refs or index")
    # Folders are not left to tar, which cannot fill a read-only one if it runs as root without root's capabilities.
    folders = [(path, after[path][0]) for path in changed if stat.S_ISDIR(after[path][0])]
    # Those of the checkout too. If it were newer than what was built from it, `make` would build everything again.
    timed = {*changed, *(path for path in after if b"/.git/" not in path)}
    # What tar leaves alone. It changes the time of a folder when it replaces a file there.
    kept = {path for path in timed.difference(changed) if not stat.S_ISDIR(after[path][0])}
    clones = [os.path.dirname(path) for path in before if path.endswith(b"/.git") and path in after]
    header = marshal.dumps((removed, folders, _times(kept), _times(timed - kept), clones))
    sys.stdout.buffer.write(len(header).to_bytes(_LENGTH_BYTES) + header)
    sys.stdout.buffer.flush()
    names = b"".join(path + b"\0" for path in files)
    options = ("--create", "--file=-", "--sparse", "--null", "--files-from=-")
    if (tar := subprocess.run(["tar", *options], input=names, stderr=subprocess.PIPE, check=False)).returncode:
        _refuse(tar.stderr.decode(errors="replace").partition("\n")[0])


def unpack() -> None:
    removed, folders, kept, others, clones = marshal.loads(_read(int.from_bytes(_read(_LENGTH_BYTES))))
    for path in filter(os.path.lexists, reversed(removed)):
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
    for path, _ in folders:
        os.makedirs(path, exist_ok=True)
    options = ("--extract", "--file=-", "--same-permissions", "--no-same-owner", "--touch")
    with subprocess.Popen(["tar", *options]) as tar:
        # While tar runs, because the new times make git read the whole checkout.
        _set_times(kept)
        _refresh_indexes(clones)
    if tar.returncode:
        sys.exit(f"tar ended with status {tar.returncode}")
    _set_times(others)
    for path, mode in reversed(folders):
        os.chmod(path, stat.S_IMODE(mode))
    _refresh_indexes(clones)


def _times(paths: set[bytes]) -> dict[bytes, int]:
    return {path: os.lstat(path).st_mtime_ns for path in paths}


def _set_times(times: dict[bytes, int]) -> None:
    for path, modified in times.items():
        os.utime(path, ns=(modified, modified), follow_symlinks=False)


def _refresh_indexes(clones: list[bytes]) -> None:
    """Until git has learned the new times, `git diff-index` lists every file as changed."""
    refresh = ["git", "-c", f"core.hooksPath={os.devnull}", "update-index", "-q", "--refresh"]
    for clone in clones:
        subprocess.run(refresh, cwd=clone, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _read(size: int) -> bytearray:
    """Without a buffer, because tar reads the rest."""
    data = bytearray()
    while len(data) < size and (chunk := os.read(0, size - len(data))):
        data += chunk
    return data


def _refuse(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(NOT_REUSABLE_STATUS)


if __name__ == "__main__":
    os.chdir("..")
    match sys.argv[1:]:
        case ["list"]:
            marshal.dump((list_files(), staged_files()), sys.stdout.buffer)
        case ["pack"]:
            pack(*marshal.loads(sys.stdin.buffer.read()))
        case ["unpack"]:
            unpack()
