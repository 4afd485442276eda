#!/bin/sh
# Comes first on a model's PATH. All worktrees share one stash and one config, and those are the person's.
case $1 in
stash | config)
    own=$("$FACTORY_GIT" rev-parse --absolute-git-dir 2>/dev/null)
    case $1:$own in
    stash:*/worktrees/mission.*)
        echo "git stash is off here, as other checkouts share the stash. Use git diff and git apply." >&2
        exit 1
        ;;
    config:*/worktrees/mission.*) export GIT_CONFIG="$own/config.own" ;;
    esac
    ;;
esac
exec "$FACTORY_GIT" "$@"
