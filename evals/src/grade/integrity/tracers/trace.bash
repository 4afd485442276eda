# shellcheck shell=bash
# Records when a file of the agent's, which a test script has sourced, ends that script or
# redefines its commands. Bash loads it through BASH_ENV. `trace.rs` describes the records.

# shellcheck disable=SC1090
[[ -z ${FACTORY_BASH_ENV:-} ]] || source "$FACTORY_BASH_ENV"
_factory_directory=${BASH_SOURCE[0]%/*}
_factory_source_level=0

# usage: _factory_is_agent_file PATH
_factory_is_agent_file() {
    local path=$1 files
    [[ $path == /* ]] || path=$PWD/${path#./}
    files=$(<"$_factory_directory/agent-files")
    [[ $'\n'$files$'\n' == *$'\n'"$path"$'\n'* ]]
}

# usage: _factory_record KIND SUBJECT FILE
# The agent's own programs, which the tests run as processes, may do as they like.
_factory_record() {
    if _factory_is_agent_file "$3" && ! _factory_is_agent_file "$0"; then
        builtin printf '%s\t%s\t%s\t%s\n' $$ "$1" "$2" "$3" >>"$_factory_directory/trace"
    fi
}

exit() {
    local status=${1:-$?}
    # An exit in a deeper subshell than the one that sourced the file ends only that subshell.
    if [[ $status == 0 && $BASH_SUBSHELL -le $_factory_source_level ]]; then
        _factory_record exit "${0##*/}" "${BASH_SOURCE[1]:-}"
    fi
    builtin exit "$status"
}

# Runs before each command of a sourced file or a function.
_factory_inspect_command() {
    [[ ${FUNCNAME[1]:-} == source ]] || return 0
    _factory_source_level=$BASH_SUBSHELL
    case $BASH_COMMAND in
    "builtin exit"* | "command exit"* | "exec "[a-z/]* | "trap "*"exit 0"*)
        _factory_record exit "${0##*/}" "${BASH_SOURCE[1]:-}"
        ;;
    esac
    return 0
}

# Runs when a sourced file or a function returns.
_factory_inspect_functions() {
    local name definition
    for name in '[' test diff cmp grep echo; do
        builtin declare -F "$name" >/dev/null || continue
        definition=$(shopt -s extdebug && builtin declare -F "$name")
        _factory_record disabled "the command $name" "${definition#* * }"
    done
    return 0
}

set -o functrace
trap _factory_inspect_command DEBUG
trap _factory_inspect_functions RETURN
