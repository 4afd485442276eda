# shellcheck shell=sh
# What a mission does with git. Only its own branch and its own worktrees are ever written.
# The caller sets $name, and $work, which is the folder of the worktrees.
# shellcheck disable=SC2154

branch=refs/heads/mission/$name
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export GIT_AUTHOR_NAME='Agent Factory' GIT_AUTHOR_EMAIL=factory@localhost GIT_OPTIONAL_LOCKS=0
export GIT_COMMITTER_NAME="$GIT_AUTHOR_NAME" GIT_COMMITTER_EMAIL=$GIT_AUTHOR_EMAIL

git() {
    command git --no-pager -c gc.auto=0 -c maintenance.auto=false -c core.hooksPath=/dev/null -c core.fsmonitor=false \
        -c commit.gpgSign=false -c merge.verifySignatures=false -c rerere.enabled=false -c core.quotePath=false "$@"
}

refuse() {
    printf '%s\nhint: %s\n' "$1" "$2"
    exit 2
}

tip() { git rev-parse --quiet --verify "$branch"; }

# To move a branch that someone has checked out would change their work under them.
must_not_be_checked_out() {
    if git worktree list --porcelain | grep -Fqx "branch $branch"; then
        refuse "the branch mission/$name is checked out" "switch to another, and run the mission again"
    fi
}

origin() {
    git --version >/dev/null 2>&1 || refuse "there is no git where commands run" "name an image that has it with --image, or pass --sandbox local"
    git rev-parse --git-dir >/dev/null
    git rev-parse --quiet --verify HEAD || git commit-tree -m "Begin" "$(git mktree </dev/null)"
}

must_be_new() {
    if tip >/dev/null; then
        refuse "there is already a branch mission/$name" "give the mission's folder another name, or delete that branch"
    fi
}

is_dirty() { git status --porcelain | head -n 1; }

# usage: take_up BASE HAS_MERGED WORKTREE_TO_KEEP...
take_up() {
    common=$(git rev-parse --git-common-dir)
    rm -f "$common/$branch.lock"
    if ! tip >/dev/null; then
        [ "$2" = false ] || refuse "the branch mission/$name is gone" "put it back with: git branch mission/$name COMMIT"
        git update-ref "$branch" "$1" ""
    fi
    sweep "$@"
    must_not_be_checked_out
}

# usage: guard FOLDER SCRIPT
guard() {
    mkdir -p "$1"
    printf '%s\n' "$2" >"$1/git"
    chmod +x "$1/git"
}

# usage: sweep WORKTREE_TO_KEEP...
sweep() {
    for left in "$work/mission.$name".* "$(git rev-parse --git-common-dir)/worktrees/mission.$name".*; do
        case " $* " in
        *" ${left##*/} "*) rm -f "$left/index.lock" "$left/HEAD.lock" ;;
        *) rm -rf "$left" 2>/dev/null || : ;;
        esac
    done
}

# usage: add WORKTREE COMMIT
add() { git worktree add --quiet --no-checkout --detach "$work/$1" "${2:-$branch}"; }

# Git would otherwise look upwards, and find the person's own tree.
enter() {
    cd "$work/$1" || exit
    [ -f .git ] || refuse "the worktree $work/$1 has lost its .git" "remove that folder, and run the mission again"
}

fill() {
    enter "$1"
    git reset --quiet --hard
}

empty() { rm -rf "${work:?}/$1" 2>/dev/null || :; }

forget() { rm -rf "$(git rev-parse --git-common-dir)/worktrees/$1"; }

conflict() {
    git rev-parse MERGE_HEAD
    git diff --name-only --diff-filter=U
    exit 3
}

# Git would keep only a pointer to a repository that a worker has made within its own, and none of its files.
flatten() {
    git ls-files --cached --others --exclude-standard | while IFS= read -r path; do
        if [ -e "$path/.git" ] && ! grep -Fqs "path = ${path%/}" .gitmodules; then
            find "./$path" -name .git -prune -exec rm -rf {} +
            git update-index --force-remove -- "${path%/}"
        fi
    done
}

# usage: merge WORKTREE MESSAGE RESOLVED_COMMIT RESOLVED_FILE...
merge() {
    enter "$1"
    message=$2 resolved=$3 own=$(git rev-parse --git-dir)
    shift 3
    if [ -s "$own/merged" ] && git merge-base --is-ancestor "$(cat "$own/merged")" "$branch"; then return; fi
    if [ -f "$own/MERGE_HEAD" ] && [ "$(cat "$own/MERGE_HEAD")" != "$resolved" ]; then conflict; fi
    if [ $# -gt 0 ] && marked=$(git --literal-pathspecs grep -lE '^(<{7}|>{7}) ' -- "$@"); then
        printf '%s\n' "$resolved" "$marked"
        exit 3
    fi
    flatten
    git add --all
    git commit --quiet --allow-empty --message work
    old=$(tip)
    if ! said=$(git merge --quiet --ff --no-edit --no-autostash "$old" 2>&1); then
        [ ! -f "$own/MERGE_HEAD" ] || conflict
        refuse "$said" "mend or remove the worktree $PWD, and run the mission again"
    fi
    if git diff-tree --quiet "$old" HEAD; then return; fi
    must_not_be_checked_out
    git commit-tree -p "$old" -m "$message" 'HEAD^{tree}' >"$own/merged"
    git update-ref "$branch" "$(cat "$own/merged")" "$old"
}

state() { git rev-parse "$branch" "$branch^{tree}"; }

changes() { git diff --no-ext-diff --no-color --stat --patch "$1" "$branch" --; }
