#!/bin/bash
# Describes everything in /app/repo that the rewrite must preserve.
# expected.txt is the output for a repository built by `history.sh REDACTED`.
cd /app/repo || exit 1
export GIT_NO_REPLACE_OBJECTS=1 LC_ALL=C

git for-each-ref --format='ref %(refname)'
git for-each-ref --format='target %(refname) %(objecttype) %(objectname)' \
    refs/heads refs/remotes refs/tags
git log --branches --remotes --tags --date=raw \
    --format='commit "%s" %H tree %T parents %P by %ae %ad, %ce %cd' | sort
git notes list | while read -r note commit; do
    echo "note on $commit: $(git cat-file blob "$note")"
done
# A stash quotes the short id of its base commit. Updating that id is optional,
# so stashes are compared by their contents and not by their own ids.
git stash list --format='%gd %gs' | while read -r entry description; do
    echo "$entry \"$description\" on $(git rev-parse "$entry^")"
    git log --date=raw --format="$entry tree %T by %an <%ae> %ad, %cn <%ce> %cd" \
        "$entry^..$entry" | sort
done
echo "head $(git symbolic-ref HEAD)"
echo "remote $(git config remote.origin.url) $(git config remote.origin.fetch)"
git ls-files --stage | sed 's/^/index /'
git status --porcelain | sed 's/^/status /'
find . -path ./.git -prune -o -type f -exec sha256sum {} + | sort -k2 | sed 's/^/file /'
