# Prints the id of the branch's last commit, then a bundle of what the host lacks, if anything. Runs in the sandbox.
# The status is 3 if that worked, but the clone is in no state to be published.
# Usage: bundle.sh BRANCH KNOWN|""
set -eu
branch=$1 known=$2 ref=refs/heads/$1
# The agent may be at work in the clone.
export GIT_OPTIONAL_LOCKS=0

reject() {
    printf '%s\n' "$2" >&2
    exit "$1"
}

elsewhere="HEAD is not on $branch, the only branch that is published. Bring your commits there and check it out."
tip=$(git rev-parse --quiet --verify "$ref") || reject 1 "$elsewhere"
echo "$tip"
if [ "$tip" != "$known" ] && [ -n "$(git rev-list -1 "$tip" --not --remotes=origin --)" ]; then
    git bundle create --quiet - "$ref" --not --remotes=origin --
    [ "$(git rev-parse --verify "$ref")" = "$tip" ] || reject 1 "Your branch moved while it was read. Report again."
fi
[ "$(git symbolic-ref --quiet HEAD)" = "$ref" ] || reject 3 "$elsewhere"
# Most clones need no closer look.
if [ -e .gitmodules ] || [ -n "$(git status --porcelain --untracked-files=no --ignore-submodules=all 2>&1)" ]; then
    files=$("$PYTHON" -ISB "${0%/*}/clone.py" uncommitted) || exit 3
    [ -z "$files" ] || reject 3 "Tracked files have changes that are not committed: $files. Commit or discard them."
fi
