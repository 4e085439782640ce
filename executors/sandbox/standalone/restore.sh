# Puts a Ticket's clone on commits that were made on another machine. Runs in the sandbox.
# Usage: restore.sh BRANCH TIP KEEPSAKE pack|"" <PACK
set -eu
branch=$1 tip=$2 keepsake=$3 pack=$4
. "${0%/*}/stash.sh"

[ -z "$pack" ] || git index-pack --fix-thin --stdin >/dev/null
git cat-file -e "$tip^{commit}"

# A worker that was cut off may hold work that never reached the host.
put_aside "$keepsake"
if [ -n "$(git rev-list -1 --ignore-missing "refs/heads/$branch" --not "$tip" --remotes=origin --)" ]; then
    git branch --force "$keepsake" "refs/heads/$branch"
    echo "[mandated] this clone had commits that the Ticket went on without; they are on the branch $keepsake"
fi
git checkout --quiet --force -B "$branch" "$tip"
