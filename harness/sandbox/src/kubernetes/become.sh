# shellcheck shell=sh
# usage: sh -c THIS sh FOLDER USER[:GROUP] COMMAND...
# Kubernetes cannot run a command as another user, so a container runs as root and this steps down.
set -e
exec 2>&1
[ -d "$1" ] || mkdir -p "$1"
cd "$1"
user=${2%%:*} group=${2#"${2%%:*}"}
shift 2
case $user$group in "" | 0 | root) exec "$@" ;; esac

name="" gid=0 home=/
[ ! -f /etc/passwd ] || while IFS=: read -r its_name _ its_uid its_gid _ its_home _; do
    case $user in "$its_name" | "$its_uid") name=$its_name gid=$its_gid home=$its_home && break ;; esac
done </etc/passwd
[ "$HOME" != /root ] || export HOME="$home"
if setpriv --reuid 0 true 2>/dev/null; then
    [ -n "$name" ] && [ -z "$group" ] && groups=--init-groups || groups=--clear-groups
    group=${group#:}
    exec setpriv --reuid "$user" --regid "${group:-$gid}" "$groups" -- "$@"
fi
# BusyBox.
exec su -p -s /bin/sh "${name:-$user}" -c 'exec "$@"' -- sh "$@"
