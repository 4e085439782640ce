# Checks out, in a Ticket's clone, commits that were made on another machine. Runs in the sandbox.
# Usage: restore.sh BRANCH TIP BACKUP_NAME pack|"" <PACK
set -eu
branch=$1 tip=$2 backup=$3 pack=$4
. "${0%/*}/moving.sh"

[ -z "$pack" ] || git index-pack --fix-thin --stdin >/dev/null
git rev-list --quiet --objects "$tip^{commit}" --not --remotes=origin --

# A worker that was cut off may hold work that never reached the host.
stash_changes "$backup"
if [ -n "$(git rev-list -1 --ignore-missing "refs/heads/$branch" --not "$tip" --remotes=origin --)" ]; then
    git branch --force "$backup" "refs/heads/$branch"
    echo "[mandated] this clone had commits that the Ticket went on without; they are on the branch $backup"
fi
check_out -B "$branch" "$tip"
