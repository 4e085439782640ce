# Prints the id of the branch's last commit, then a bundle of what the host lacks, if anything. Runs in the sandbox.
# Usage: bundle.sh BRANCH
set -eu
branch=$1

if [ "$(git symbolic-ref --quiet HEAD)" != "refs/heads/$branch" ]; then
    echo "HEAD is not on $branch, the only branch that is published. Bring your commits there and check it out." >&2
    exit 1
fi
if [ -n "$(git status --porcelain --untracked-files=no --ignore-submodules=dirty)" ]; then
    echo "Tracked files have changes that are not committed. Commit or discard them." >&2
    exit 1
fi
git rev-parse --verify HEAD
if [ -n "$(git rev-list -1 HEAD --not --remotes=origin --)" ]; then
    git bundle create --quiet - HEAD --not --remotes=origin --
fi
