# Moves a Ticket's branch after the remote branch and its base, and prints a word for each thing that it did.
# Runs in the sandbox. No work is lost: BACKUP names the branch as it was, and what does not apply stays in the stash.
# Usage: follow.sh BRANCH BACKUP BASE REMOTE_HEAD|"" REQUIRED|"" rebase|"" "OLD_BASE..." "EARLIER..." REMOVED...
# The arguments are explained in the class Upstream.
set -eu
branch=$1 backup=$2 base=$3 head=$4 required=$5 rebase=$6 old_bases=$7 earlier=$8 ref=refs/heads/$1
shift 8
. "${0%/*}/moving.sh"
before=$(git rev-parse --verify "$ref")
moving="" stashed=""

# Whether the branch has any of the commits in the arguments, beyond those that the words in $1 lead to.
has_any() {
    known=$1
    shift
    all=$(git rev-list --count "$ref" --not $known --) || exit 1
    [ "$all" != "$(git rev-list --count --ignore-missing "$ref" --not $known "$@" --)" ]
}

# Checks out $1, and applies the commits in $2 there. Fails at the first conflict.
replay() {
    if [ -z "$moving" ]; then
        moving=yes
        stash=$(git rev-parse --quiet --verify refs/stash || true)
        stash_changes "$backup" || exit 1
        [ "$stash" = "$(git rev-parse --quiet --verify refs/stash || true)" ] || stashed=yes
    fi
    check_out --detach "$1" || exit 1
    for commit in $2; do
        git cherry-pick --allow-empty --allow-empty-message "$commit" >&2 && continue
        # It also stops at a commit whose change is already there.
        git rev-parse --quiet --verify CHERRY_PICK_HEAD >/dev/null && git diff --quiet HEAD -- || return 1
        git reset --quiet --hard
    done
}

move_to() {
    git merge-base --is-ancestor "$before" "$1" || git branch --force "$backup" "$before"
    check_out -B "$branch" "$1"
}

own_commits() {
    git rev-list --reverse --topo-order --no-merges --ignore-missing "$ref" --not $old_bases "$@" --
}

change=""
if [ -n "$required" ] && ! git merge-base --is-ancestor "$required" "$ref"; then change=pushed; fi
if has_any "$base $head" "$@"; then change=removed; fi
if [ -n "$change" ]; then
    unpublished=$(own_commits --remotes=origin "$@")
    if replay "${head:-$base}" "$unpublished"; then
        move_to HEAD
        echo "$change"
        [ -z "$unpublished" ] || echo replayed
    else
        move_to "${head:-$base}"
        echo "$change conflict"
    fi
fi

if [ -n "$earlier" ]; then
    unpublished=$(git rev-list --reverse --topo-order --no-merges --ignore-missing "refs/heads/${earlier%% *}" \
        --not "$ref" --remotes=origin ${earlier#"${earlier%% *}"} --)
    if [ -n "$unpublished" ] && replay "$ref" "$unpublished"; then
        move_to HEAD
        echo carried
    elif [ -n "$unpublished" ]; then
        check_out "$branch" --
        echo not-carried
    fi
fi

if [ -n "$rebase" ] && has_any "$base" $old_bases; then
    own=$(own_commits "$base")
    if replay "$base" "$own"; then
        move_to HEAD
        echo rebased
    else
        check_out "$branch" --
        echo not-rebased
    fi
fi

if [ -n "$stashed" ] && ! git stash pop --quiet >&2; then
    git reset --quiet --hard
    echo stashed
fi
