# Sourced by the scripts that move a clone to other commits.

# Stashes all that is not committed, under the message $1. It fails rather than let a checkout overwrite any of it.
stash_changes() {
    git rev-parse --quiet --verify HEAD >/dev/null || return 0
    git rebase --quit 2>/dev/null || true
    # git stashes nothing while a file is in conflict.
    git add --update
    git stash push --quiet --include-untracked --message "$1"
}
