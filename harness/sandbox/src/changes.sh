# shellcheck shell=sh disable=SC2154,SC3038
# Functions that list changed files. They compare ctime, which a process cannot set back.
# Each record is a letter and a value, and ends with NUL.

# Prints a P record for each file in a directory of PATH.
print_programs() {
    seen=:
    IFS=:
    for directory in $PATH /usr/bin /bin /usr/sbin /sbin; do
        case $directory in /*) cd -P "$directory" 2>/dev/null || continue ;; *) continue ;; esac
        case $seen in *:"$PWD":*) continue ;; esac
        seen=$seen$PWD:
        printf 'P%s\0' "$PWD"/*
    done
    unset IFS
}

# Prints a T record with the current time. Without %N, date gives whole seconds.
print_time() {
    printf 'T%s\0' "$(date +%s.%N)"
}

# usage: print_changes_with_stat FILE...
print_changes_with_stat() {
    (exec -a stat "$scanner" -c '%Z %F:%n' -- "$@") 2>/dev/null | while read -r seconds entry; do
        case $entry in
        directory:*)
            path=${entry#directory:}
            eval "case \$path in $skipped_patterns) continue ;; esac"
            print_changes_with_stat "${path%/}"/* "${path%/}"/.[!.]*
            ;;
        *) [ "$seconds" -lt "$first_second" ] || printf 'C%s\0' "${entry#*:}" ;;
        esac
    done
}

# usage: print_changes TIME ROOT...
# Prints a C record for each file under the roots that changed after TIME, and an S record if the
# scanner is the private copy. It does not enter directories that match $skipped_patterns.
print_changes() {
    since=$1
    shift
    kind=${_f_scanner:-}
    scanner=/proc/$$/fd/7
    if [ -n "$kind" ]; then
        printf 'S\0'
    else
        kind=stat
        ! find / -maxdepth 0 -newerct @1 >/dev/null 2>&1 || kind="find"
        scanner=$kind
    fi
    if [ "$kind" = find ]; then
        set -f
        IFS='|'
        set -- "$@" -type d '(' -false
        for pattern in $skipped_patterns; do set -- "$@" -o -path "$pattern"; done
        unset IFS
        set +f
        "$scanner" "$@" ')' -prune -o ! -type d -newerct "@$since" -printf 'C%p\0' 2>/dev/null
    else
        first_second=$((${since%%.*} + ${skips_first_second:-0}))
        print_changes_with_stat "$@"
    fi
    printf 'E\0'
}
