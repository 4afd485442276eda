#!/bin/bash
# Builds /app/repo. With the argument REDACTED it builds the expected result.
set -euo pipefail

token=${1:-example-deploy-token-4417}
clock=1700000000

# Runs git an hour after the previous call, with the given role as the author.
as() {
    local role=$1
    shift
    clock=$((clock + 3600))
    GIT_AUTHOR_NAME="$role Bot" GIT_AUTHOR_EMAIL="${role,,}@example.com" \
        GIT_AUTHOR_DATE="$clock +0530" GIT_COMMITTER_DATE="$((clock + 90)) -0800" \
        git "$@"
}

commit() {
    git add -A
    as "$1" commit -q --allow-empty -m "$2" "${@:3}"
}

git init -q -b main /app/repo
cd /app/repo
git config user.name "Release Bot"
git config user.email release@example.com
git remote add origin "https://deploy:$token@git.example.com/shop.git"

echo "# Shop" >README.md
commit Docs "Start the shop"
printf '#!/bin/sh\n. ./deploy.env\necho deploying\n' >deploy.sh
chmod +x deploy.sh
commit Build "Add the deploy script"
as Release tag -a v0.1 -m "First preview"

printf 'REGION=north\nTOKEN=%s\n' "$token" >deploy.env
commit Build "Configure deployment"
as Review notes add -m "Reviewed: the region is right"
git tag staging

git checkout -q -b monitoring
printf '#!/bin/sh\necho "probe %s" "retry %s"' "$token" "$token" >"health check.sh"
chmod +x "health check.sh"
commit Ops "Add a health check"
printf 'CACHE\0\377\376%s\0\r\n' "$token" >probe.cache
commit Ops "Keep the probe cache"

git checkout -q main
mkdir config
git mv deploy.env config/production.env
sed -i 's|deploy.env|config/production.env|' deploy.sh
commit Build "Move the settings" -m "Checked by hand with TOKEN=$token."
as Release merge -q --no-ff --no-commit monitoring
echo "Monitoring is on." >>README.md
commit Release "Merge monitoring"
as Release tag -a v1.0 -m "First release" -m "Deployed with $token"
as Release -c advice.nestedTag=false tag -a approved -m "Approve v1.0" v1.0
commit Release "Trigger a redeploy"
as Review notes add -m "The redeploy used $token again"

git checkout -q --detach
printf 'token: %s\r\nmode: canary\r\n' "$token" >canary.yml
commit Ops "Try a canary"
git tag canary-trial

git checkout -q main
echo "$token" >scratch.txt
commit Ops "Save scratch notes"
git reset -q --hard HEAD^
git rm -q probe.cache
echo "REGION=north" >config/production.env
commit Security "Stop storing $token"
git update-ref refs/remotes/origin/main HEAD^
git gc -q

echo "BACKUP_TOKEN=$token" >>config/production.env
as Ops stash push -q -m "backup settings"
echo "Rollback steps." >>README.md
echo "Roll back with $token" >rollback.txt
as Docs stash push -q -u -m "rollback guide"

echo "Staged: log in with $token." >>README.md
git add README.md
echo "Unstaged: ask for access first." >>README.md
echo "Rotate $token on Monday." >reminder.txt
