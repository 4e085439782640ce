# Moves a Ticket's branch to the signed copies of its commits, which have the same files. Runs in the sandbox.
# Usage: adopt.sh BRANCH UNSIGNED_TIP SIGNED_TIP <PACK
set -eu
ref=refs/heads/$1 unsigned=$2 signed=$3

[ "$(git rev-parse --quiet --verify "$ref")" = "$unsigned" ] || exit 0
git index-pack --stdin >/dev/null
git update-ref -m "signed by the host" "$ref" "$signed" "$unsigned"
