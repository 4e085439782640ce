"""Works on the files of a Ticket's clone. Runs in the sandbox, with SUPPLIES and LFS_FILTER in the environment.

clone.py complete         adds the submodules and the contents of LFS files, and clears changes that nobody made
clone.py check            fails if `complete` may have something to do
clone.py submodules       brings only the submodules up to date
clone.py uncommitted      prints the tracked files that have changes
clone.py largest COMMIT   prints the largest new files; `largest-lfs` does so for LFS files
clone.py lfs COMMIT       prints the contents of the new LFS files, each after a line with its size
"""

import filecmp
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from executors.sandbox.standalone.file_names import name_files, name_largest
    from executors.sandbox.standalone.lfs_filter import MAX_POINTER_BYTES, Pointer, clone_store
else:
    sys.path.insert(0, os.path.dirname(__file__))
    from file_names import name_files, name_largest
    from lfs_filter import MAX_POINTER_BYTES, Pointer, clone_store

_SUPPLIES: Final = Path(os.environ.get("SUPPLIES", ""))
_OVERRIDES: Final = Path(".git/info/attributes")
_NO_CONVERSION: Final = b"-text -eol -ident !working-tree-encoding"
# Pathspecs that choose files by their attributes. `!` means that an attribute is not specified.
_IN_LFS: Final = ":(attr:filter=lfs)"
_NOT_IN_LFS: Final = ":(exclude,attr:filter=lfs)"
_ENCODED: Final = ":(exclude,attr:!working-tree-encoding)"
_ENCODED_OR_WITH_IDENT: Final = ":(exclude,attr:!working-tree-encoding !ident)"
# With `text=auto`, git leaves the line endings of a committed file alone.
_FORCED_TEXT: Final = (":(exclude,attr:text=auto)", ":(exclude,attr:-text)", ":(exclude,attr:!text !eol !crlf)")


def has_nothing_to_complete() -> bool:
    """Writes nothing."""
    has_overrides = _OVERRIDES.exists() and _OVERRIDES.stat().st_size
    return not (has_overrides or _recall("submodules") or _files(_IN_LFS) or _submodules() or _convertible())


def complete() -> None:
    # The host does the fetching. git would try it in each submodule, and fail.
    _git("config", "fetch.recurseSubmodules", "false")
    # Emptied first, so that only the repository's own attributes count.
    _OVERRIDES.parent.mkdir(exist_ok=True)
    _OVERRIDES.write_bytes(b"")
    _keep_as_committed()
    _fill_lfs_files(_files(_IN_LFS))
    place_submodules()
    if _recall("submodules"):
        _install_hook()


def place_submodules() -> None:
    submodules = _submodules()
    for path in _recall("submodules") - submodules.keys():
        if _is_clone(path):
            shutil.rmtree(path + b"/.git" if _git("--literal-pathspecs", "ls-files", "--", path) else path)
    _remember("submodules", submodules)
    for path, commit in submodules.items():
        pack = _pack_of(commit)
        if pack.exists() and os.path.realpath(path) == os.path.abspath(path) and not os.path.isfile(path):
            # With this, `git submodule update --init` finds nothing to do.
            _git("--literal-pathspecs", "submodule", "--quiet", "init", "--", path, check=False)
            os.makedirs(path, exist_ok=True)
            with chdir(path):
                _check_out_submodule(commit, pack)


def uncommitted() -> Iterator[bytes]:
    entries = _split(_git("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=all"))
    yield from sorted({entry[3:] for entry in entries} - _untouched(e[3:] for e in entries if e[:2] == b" M"))
    for path, commit in _submodules().items():
        if _is_clone(path):
            with chdir(path):
                changed = set(uncommitted())
                # What the agent committed inside a submodule would be left behind without a word.
                if _pack_of(commit).exists():
                    changed.update(_split(_git("diff-index", "--cached", "--name-only", "-z", commit, check=False)))
            yield from (path + b"/" + name for name in sorted(changed))


def print_lfs_contents(commit: str) -> None:
    for content in {content for _, content in _new_lfs_files(commit)}:
        with content.open("rb") as file:
            sys.stdout.buffer.write(b"%d\n" % content.stat().st_size)
            shutil.copyfileobj(file, sys.stdout.buffer)


def _install_hook() -> None:
    """Submodules follow the agent's merges. One left at its old commit would be committed by `git add --all`."""
    variables = [f"{name}={os.environ[name]}" for name in ("SUPPLIES", "LFS_FILTER")]
    command = shlex.join(["env", *variables, sys.executable, "-ISB", __file__, "submodules"])
    hook = Path(".git/hooks/post-index-change")
    hook.parent.mkdir(exist_ok=True)
    # The argument says whether git changed the files.
    hook.write_text(
        f'#!/bin/sh\n[ "$1" = 1 ] && [ -d .git ] || exit 0\nunset $(git rev-parse --local-env-vars)\nexec {command}\n'
    )
    hook.chmod(0o755)


def _keep_as_committed() -> None:
    """Turn conversion off for files that were committed in a form that .gitattributes would convert.

    git would see them as changed for ever. It would refuse to merge, and `git commit -a` would rewrite them.
    """
    differing = _differing_from_head(_convertible()) | _undecodable(sorted(_files(_ENCODED)))
    known = differing & _recall("as-committed")
    staged = _split(_git("diff-index", "--cached", "--name-only", "-z", "HEAD", "--")) if differing else []
    found = _untouched(differing.difference(known, staged))
    _remember("as-committed", known | found)
    _OVERRIDES.write_bytes(b"".join(b"%b %b\n" % (_pattern(path), _NO_CONVERSION) for path in sorted(known | found)))
    # Most were not converted anyway. Writing the index is slow just after a checkout: git reads the newest files again.
    _check_out_again(found - _untouched(found))


def _convertible() -> set[bytes]:
    """The files that git may store differently from how they were committed."""
    # Converting line endings changes only a file that was committed with a carriage return.
    search = ("grep", "--cached", "--no-recurse-submodules", "--no-color", "--threads=4", "--text", "-lzF", "-e", "\r")
    paths = set(_split(_git(*search, "--", *_FORCED_TEXT, _NOT_IN_LFS, check=False)))
    # The search misses those whose staged version has none.
    if known := _recall("as-committed"):
        paths |= known & _files(*_FORCED_TEXT, _NOT_IN_LFS)
    return paths | _files(_ENCODED_OR_WITH_IDENT, _NOT_IN_LFS)


def _differing_from_head(paths: set[bytes]) -> set[bytes]:
    """Reads each of the files, which is slow."""
    if not paths:
        return set()
    entries = (entry for entry in _split(_git("ls-tree", "-r", "-z", "HEAD")) if entry.partition(b"\t")[2] in paths)
    with TemporaryDirectory(dir=".git") as folder:
        # A new index, because git does not look into a file whose timestamp it knows.
        index = os.path.abspath(f"{folder}/index")
        _git("update-index", "-z", "--index-info", paths=entries, index=index)
        _git("update-index", "-q", "--ignore-submodules", "--refresh", index=index, check=False)
        return _modified(index)


def _undecodable(paths: list[bytes]) -> set[bytes]:
    """Those that are not in their encoding, or in an unknown one. git checks them out, but `git add` fails on them."""
    if not (paths := [path for path in paths if os.path.isfile(path)]):
        return set()
    with TemporaryDirectory(dir=".git") as folder:
        index = os.path.abspath(f"{folder}/index")
        # It writes the index only if it can read them all.
        _git("update-index", "--add", "-z", "--stdin", paths=paths, index=index, check=False)
        if os.path.exists(index):
            return set()
    half = len(paths) // 2
    return _undecodable(paths[:half]) | _undecodable(paths[half:]) if half else set(paths)


def _fill_lfs_files(paths: Iterable[bytes]) -> None:
    stores = (clone_store(), _SUPPLIES)
    small = [path for path in paths if os.path.isfile(path) and os.path.getsize(path) <= MAX_POINTER_BYTES]
    pointers = {path: Pointer.parse(Path(os.fsdecode(path)).read_bytes()) for path in small}
    if waiting := {path for path, pointer in pointers.items() if pointer and pointer.find(*stores)}:
        _git("update-index", "-q", "--unmerged", "--refresh", check=False)
        _check_out_again(waiting - _modified())


def _check_out_submodule(commit: str, pack: Path) -> None:
    # `git rm` and `git submodule deinit` move the folder away, and may leave a file in its place.
    if os.path.isfile(".git"):
        os.unlink(".git")
    _git("init", "--quiet", "--template=", f"--object-format={'sha256' if len(commit) == 64 else 'sha1'}")
    _git("config", "filter.lfs.process", os.environ["LFS_FILTER"])
    # Only this program works here, so a lock is what a killed turn left behind.
    for lock in Path(".git").glob("*.lock"):
        lock.unlink()
    if _git("rev-parse", "--quiet", "--verify", "HEAD", check=False).strip().decode() != commit:
        with open(".git/shallow", "a") as shallow, pack.open("rb") as objects:
            shallow.write(f"{commit}\n")
            subprocess.run(["git", "index-pack", "--stdin"], stdin=objects, stdout=subprocess.DEVNULL, check=True)
        _git("checkout", "--quiet", "--force", "--detach", commit)
    complete()
    for path in _files():
        if os.path.isfile(path) and not os.path.islink(path) and (mode := os.stat(path).st_mode) & 0o222:
            os.chmod(path, mode & ~0o222)


def _untouched(paths: Iterable[bytes]) -> set[bytes]:
    """Those of the files that are exactly as git would check them out."""
    files = [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]
    if not files:
        return set()
    with TemporaryDirectory(dir=".git") as folder:
        _git("checkout-index", f"--prefix={folder}/", "-z", "--stdin", paths=files, check=False)
        return {path for path in files if _is_same_file(path, os.fsencode(folder) + b"/" + path)}


def _is_same_file(one: bytes, other: bytes) -> bool:
    same_kind = os.path.lexists(other) and not (os.lstat(one).st_mode ^ os.lstat(other).st_mode) & 0o170100
    return same_kind and filecmp.cmp(one, other, shallow=False)


def _check_out_again(paths: set[bytes]) -> None:
    if not paths:
        return
    for path in paths:
        os.unlink(path)
    _git("checkout-index", "--index", "-z", "--stdin", paths=paths)


def _files(*pathspecs: str) -> set[bytes]:
    return set(_split(_git("ls-files", "-z", "--", *pathspecs)))


def _modified(index: str | None = None) -> set[bytes]:
    return set(_split(_git("diff-files", "--name-only", "-z", "--ignore-submodules", index=index)))


def _submodules() -> dict[bytes, str]:
    links = (entry.split(b"\t", 1) for entry in _split(_git("ls-files", "-z", "--stage")) if entry[:6] == b"160000")
    return {path: facts.split()[1].decode() for facts, path in links}


def _pack_of(commit: str) -> Path:
    return _SUPPLIES / "submodules" / f"{commit}.pack"


def _is_clone(path: bytes) -> bool:
    return os.path.isdir(path + b"/.git") and not os.path.islink(path)


def _new_files(commit: str) -> list[tuple[bytes, int, bytes]]:
    """The id, size and path of each version of a file that `origin` lacks."""
    objects = _git("rev-list", "--objects", commit, "--not", "--remotes=origin", "--")
    listing = _git("cat-file", "--batch-check=%(objecttype) %(objectname) %(objectsize) %(rest)", data=objects)
    return [(id, int(size), path) for id, size, path in re.findall(rb"^blob (\w+) (\d+) (.*)$", listing, re.MULTILINE)]


def _new_lfs_files(commit: str) -> Iterator[tuple[bytes, Path]]:
    small = [file for file in _new_files(commit) if file[1] <= MAX_POINTER_BYTES]
    contents = _git("cat-file", "--batch=", data=b"".join(id + b"\n" for id, _, _ in small))
    stores, offset = (clone_store(), _SUPPLIES), 1
    for _, size, path in small:
        pointer, offset = Pointer.parse(contents[offset : offset + size]), offset + size + 2
        if pointer and (content := pointer.find(*stores)):
            yield path, content


def _pattern(path: bytes) -> bytes:
    """A pattern for .gitattributes that matches only this path."""
    escaped = re.sub(rb"[*?[\\]", rb"\\\g<0>", path)
    return b'"/%b"' % re.sub(rb"[^\w./-]", lambda byte: b"\\%03o" % ord(byte[0]), escaped)


def _recall(name: str) -> set[bytes]:
    file = Path(".git/info", name)
    return set(_split(file.read_bytes())) if file.exists() else set()


def _remember(name: str, paths: Iterable[bytes]) -> None:
    Path(".git/info", name).write_bytes(b"\0".join(paths))


def _split(output: bytes) -> list[bytes]:
    return [field for field in output.split(b"\0") if field]


def _git(
    *arguments: str | bytes,
    paths: Iterable[bytes] = (),
    data: bytes = b"",
    index: str | None = None,
    check: bool = True,
) -> bytes:
    data = data or b"".join(path + b"\0" for path in paths)
    env = os.environ | ({"GIT_INDEX_FILE": index} if index else {})
    done = subprocess.run(["git", *arguments], input=data, capture_output=True, env=env, check=False)
    if check and done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return done.stdout


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["complete"]:
            complete()
        case ["check"]:
            sys.exit(0 if has_nothing_to_complete() else 1)
        case ["submodules"]:
            place_submodules()
        case ["uncommitted"]:
            print(name_files(uncommitted()), end="")
        case ["largest", tip]:
            print(name_largest((size, path) for _, size, path in _new_files(tip)), end="")
        case ["largest-lfs", tip]:
            print(name_largest((file.stat().st_size, path) for path, file in _new_lfs_files(tip)), end="")
        case ["lfs", tip]:
            print_lfs_contents(tip)
