# Brings a Ticket's clone up to date and, given START, creates a new branch there. Runs in the sandbox.
# Usage: checkout.sh ORIGIN BASE BRANCH START|"" sign-off|"" sha1|sha256 anew|""
set -eu
origin=$1 base=$2 branch=$3 start=$4 sign_off=$5 format=$6 anew=$7
. "${0%/*}/moving.sh"

# Nothing else of this Ticket is running, so a lock is what a killed turn left behind.
[ ! -d .git ] || find .git/*.lock .git/refs -name '*.lock' -delete 2>/dev/null || true
if [ ! -e .git ]; then
    git init --quiet --object-format="$format"
    # Copying takes a fraction of the time that fetching does. Nothing is shared, so the mirror can drop objects.
    # If the mirror changes meanwhile, the fetch below brings what is missing.
    mkdir .git/copy
    if find "$origin/objects" -mindepth 1 -maxdepth 1 ! -name info -exec sh -c 'cp -R "$@" .git/copy' cp {} +; then
        rm -rf .git/objects .git/copy/pack/tmp_* .git/copy/pack/*.keep
        mkdir -p .git/copy/info .git/copy/pack
        mv .git/copy .git/objects
    fi 2>/dev/null
fi
# What a copy left that failed or was killed.
rm -rf .git/copy
git init --quiet --object-format="$format"
git config remote.origin.url "$origin"
git config remote.origin.pushurl "/the host publishes your commits when you report ready"
git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
git config filter.lfs.process "$LFS_FILTER"
git config filter.lfs.required true
git fetch --quiet --prune --no-auto-maintenance origin
git symbolic-ref refs/remotes/origin/HEAD "refs/remotes/origin/$base"

if [ -n "$sign_off" ]; then
    mkdir -p .git/hooks
    cat >.git/hooks/prepare-commit-msg <<'HOOK'
#!/bin/sh
[ "${2-}" = merge ] || exec git interpret-trailers --in-place --if-exists addIfDifferent \
    --trailer "Signed-off-by: $GIT_COMMITTER_NAME <$GIT_COMMITTER_EMAIL>" "$1"
HOOK
    chmod +x .git/hooks/prepare-commit-msg
fi

# The work can return to a branch that it had left, and what the clone has under that name is then out of date.
if [ -n "$start" ] && { [ -n "$anew" ] || ! git show-ref --quiet --verify "refs/heads/$branch"; }; then
    case $start in
        refs/heads/*) start=refs/remotes/origin/${start#refs/heads/} ;;
        *) git fetch --quiet --no-auto-maintenance origin "$start"; start=FETCH_HEAD ;;
    esac
    stash_changes "before $branch"
    # A fixed number, because one for each core could pass the limit on processes.
    # In a parallel checkout, git loses the name of an encoding that a subfolder's attributes give.
    git grep --quiet working-tree-encoding "$start" -- '*/.gitattributes' || workers=4
    if ! check_out --no-track -B "$branch" "$start"; then
        # Windows and macOS allow names of more than 255 bytes. Such files stay in the commits, but not on the disk.
        long=":(glob)**/$(printf '%0256d' 0 | tr 0 '?')*"
        git read-tree "$start"
        git ls-files -z -- "$long" "$long/**" | git update-index -z --skip-worktree --stdin
        git checkout-index --all --force --index
        git update-ref "refs/heads/$branch" "$start"
        git symbolic-ref HEAD "refs/heads/$branch"
    fi
fi
