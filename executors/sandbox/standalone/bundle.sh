# Prints the id of the branch's last commit, then a bundle of what the host lacks, if anything. Runs in the sandbox.
# The status is 3 if that worked, but the clone is in no state to be published.
# Usage: bundle.sh BRANCH KNOWN|""
set -eu
branch=$1 known=$2 ref=refs/heads/$1
# The agent may be at work in the clone.
export GIT_OPTIONAL_LOCKS=0

reject() {
    echo "$2" >&2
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
if [ -n "$(git status --porcelain --untracked-files=no --ignore-submodules=dirty)" ]; then
    reject 3 "Tracked files have changes that are not committed. Commit or discard them."
fi
