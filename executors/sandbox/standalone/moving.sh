# Sourced by the scripts that move a clone to other commits.

# Stashes all that is not committed, under the message $1. It fails rather than let a checkout overwrite any of it.
stash_changes() {
    written_at=$(git rev-parse --quiet --verify HEAD) || return 0
    git rebase --quit 2>/dev/null || true
    # git stashes nothing while a file is in conflict.
    git add --update
    git stash push --quiet --include-untracked --message "$1"
}

# Like `git checkout --force`. Call it after stash_changes, and set `workers` to make it parallel.
check_out() {
    git -c checkout.workers="${workers-1}" checkout --quiet --force "$@" || return
    [ -n "$written_at" ] || return 0
    # git leaves a file as the old attributes converted it, and would later commit that as a change.
    if ! git diff --quiet "$written_at" HEAD -- ':(glob)**/.gitattributes'; then
        git ls-files -z | xargs -0 touch -ch -t 200001010000 -- 2>/dev/null || true
        git reset --quiet --hard || return
    fi
    written_at=$(git rev-parse HEAD)
}
