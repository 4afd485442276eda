# shellcheck shell=sh
# Loaded into each long-lived shell. Everything but the command itself is a builtin, so a call
# costs one process, and a command can be stopped even when no more processes can start.

exec 2>&1
_f_shell="sh"
command -v bash >/dev/null && _f_shell="bash"

# Reads a process's state, parent and session from its folder in /proc.
_f_stat() {
    { read -r _f_line <"$1/stat"; } 2>/dev/null || return
    # shellcheck disable=SC2086
    set -- ${_f_line##*) }
    _f_state=$1 _f_parent=$2 _f_session=$4
}

# Whether a process that is new since the command began shares this shell's session or output.
_f_left_behind() {
    for _f_process in /proc/[0-9]*; do
        case $_f_before in *" $_f_process "*) continue ;; esac
        _f_stat "$_f_process" && [ "$_f_state" != Z ] || continue
        [ "$_f_session" = $$ ] && return 0
        for _f_file in "$_f_process"/fd/*; do
            # shellcheck disable=SC3013
            [ "$_f_file" -ef /proc/$$/fd/1 ] && return 0
        done
    done
    return 1
}

# Whether a command can start. Falls back to /bin/sh once bash is gone.
_f_can_start() {
    "$_f_shell" -c : </dev/null >/dev/null 2>&1 && return
    _f_shell=/bin/sh
    "$_f_shell" -c : </dev/null >/dev/null 2>&1
}

# usage: _f_run MARK FOLDER COMMAND [own]
# Our own commands run in a subshell, since a new bash may print warnings as it starts.
# Prints MARK, the command's output, then MARK, its status and 1 if it left a process behind.
# The last field is no_shell if no further command can start.
_f_run() {
    _f_mark=$1 _f_command=$3 _f_own=${4:-}
    cd "$2" 2>/dev/null || cd / || return
    set -- /proc/[0-9]*
    _f_before=" $* "
    printf '%s%s\n' "$_f_mark" $$
    if [ -n "$_f_own" ]; then
        (eval "$_f_command") </dev/null
    # Linux limits one argument to 128 KiB, and some shells count characters of up to 4 bytes.
    elif [ ${#_f_command} -lt 32000 ]; then
        "$_f_shell" -c "$_f_command" </dev/null
    else
        # shellcheck disable=SC2016
        printf %s "$_f_command" | "$_f_shell" -c 'eval "$(cat)" </dev/null'
    fi
    _f_status=$? _f_left=0
    _f_left_behind && _f_left=1
    case $_f_status in 126 | 127) _f_can_start || _f_left=no_shell ;; esac
    printf '%s%s %s\n' "$_f_mark" "$_f_status" "$_f_left"
}

# Freezes the processes that the given test picks, until no new one turns up, then kills them.
_f_hunt() {
    _f_victims=" " _f_found=1
    while [ $_f_found = 1 ]; do
        _f_found=0
        for _f_process in /proc/[0-9]*; do
            case $_f_victims in *" ${_f_process#/proc/} "*) continue ;; esac
            _f_stat "$_f_process" || continue
            "$@" || continue
            kill -s STOP "${_f_process#/proc/}" 2>/dev/null
            _f_victims="$_f_victims${_f_process#/proc/} " _f_found=1
        done
    done
    # shellcheck disable=SC2086
    kill -s KILL $_f_victims 2>/dev/null
}

_f_in_session() {
    case " $1$_f_victims" in *" $_f_session "* | *" $_f_parent "*) return 0 ;; esac
    return 1
}

# Any live process but process 1, the sleep that it waits on, and our own shells.
_f_is_stray() {
    case $_f_session:$_f_line in "1:"*" (sleep) "*) return 1 ;; esac
    [ "$_f_parent" != 0 ] && [ "$_f_state" != Z ]
}

# usage: _f_kill MARK SESSION
_f_kill() {
    kill -s STOP -- "-$2" 2>/dev/null
    _f_hunt _f_in_session "$2"
    printf '%s\n' "$1"
}

# usage: _f_kill_strays MARK
_f_kill_strays() {
    _f_hunt _f_is_stray
    printf '%s\n' "$1"
}

# usage: _f_has_strays MARK
_f_has_strays() {
    _f_found=0
    for _f_process in /proc/[0-9]*; do
        _f_stat "$_f_process" && _f_is_stray && _f_found=1 && break
    done
    printf '%s%s\n' "$1" $_f_found
}

# usage: _f_lock MARK PASSWORD
# Discards input up to PASSWORD, because any root process can write to this shell's stdin.
_f_lock() {
    printf '%s\n' "$1"
    while read -r _f_line; do
        [ "$_f_line" != "$2" ] || return 0
    done
}

# usage: _f_copy_scanner MARK
# Keeps an unlinked copy of GNU find, or else of stat, on descriptor 7, where no path leads to it.
_f_copy_scanner() {
    for _f_scanner in find stat ""; do
        [ -n "$_f_scanner" ] || break
        _f_path=$(command -v "$_f_scanner")
        # BusyBox may give an applet's name instead of a path.
        [ "$_f_path" != "$_f_scanner" ] || _f_path=/bin/$_f_scanner
        cp "$_f_path" "/tmp/.$1" 2>/dev/null || continue
        exec 7<"/tmp/.$1"
        rm "/tmp/.$1"
        # shellcheck disable=SC3038
        case $_f_scanner in
        find) /proc/$$/fd/7 / -maxdepth 0 -newerct @1 ;;
        stat) (exec -a stat /proc/$$/fd/7 -c %Z /) ;;
        esac >/dev/null 2>&1 && break
    done
    printf '%s\n' "$1"
}
