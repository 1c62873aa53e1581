# shellcheck shell=bash
# Bash completion for unfreed.

_unfreed_options() {
    local live='--pid --comm --cgroup --unit --all --follow --no-follow --only --user --interval --duration --count
        --events --min-size --max-size --allocator --patch --sample --fast --max-overhead --scan --max-pause
        --fail-on-leak --fail-on-growth --older --listen --record --record-limit --ring-size --max-blocks --max-memory'
    local listing='--debug-dir --suppress --top --sites --view --weight --match --thread --format --output'
    case $1 in
    explain) echo '--pid --exe --debug-dir --max-pause --max-memory --top --format --output' ;;
    report) echo "$listing --from --to --base --every" ;;
    watch) echo '--config --check --interval --max-overhead --top --format --listen' ;;
    doctor) echo --pid ;;
    *) echo "$live $listing" ;;
    esac
    echo --help --version
}

_unfreed_add() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@")
}

# Process names are chosen by their owners, so they never pass through compgen -W, which expands its words.
_unfreed_add_lines() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && printf -v line %q "$line" && COMPREPLY+=("$line")
    done
}

_unfreed_files() {
    compopt -o filenames 2>/dev/null
    _unfreed_add "$@"
}

# Fails if the option takes no value.
_unfreed_value() {
    local word=$2 listed=${2%"${2##*,}"}
    case $1 in
    -p | --pid) _unfreed_add -P "$listed" -W "$(cd /proc && echo [0-9]*)" -- "${word##*,}" ;;
    --events) _unfreed_add -P "$listed" -W 'heap mmap vm faults' -- "${word##*,}" ;;
    --comm | --only) _unfreed_add_lines "$word" < <(sort -u < <(cat /proc/[0-9]*/comm 2>/dev/null)) ;;
    --unit) _unfreed_add_lines "$word" < <(systemctl list-units --plain --no-legend -t service 2>/dev/null | cut -d' ' -f1) ;;
    --user) _unfreed_add -u -- "$word" ;;
    -f | --format) _unfreed_add -W 'text json csv folded pprof html' -- "$word" ;;
    --patch) _unfreed_add -W 'auto always never' -- "$word" ;;
    --view) _unfreed_add -W 'live leaks allocated' -- "$word" ;;
    --weight) _unfreed_add -W 'bytes blocks' -- "$word" ;;
    --max-overhead | --max-pause | --record-limit) _unfreed_add -W none -- "$word" ;;
    --cgroup | --debug-dir) _unfreed_files -d -- "$word" ;;
    -o | --output | --record | --base | --suppress | --config | --allocator | --exe) _unfreed_files -f -- "$word" ;;
    -[idnT] | --interval | --duration | --count | --top | --min-size | --max-size | --sample | --older) ;;
    --match | --thread | --listen | --from | --to | --ring-size | --max-blocks | --max-memory) ;;
    *) return 1 ;;
    esac
    return 0
}

_unfreed_command() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif ((COMP_CWORD == $1)); then
        _unfreed_files -c -- "$2"
    else
        _unfreed_files -f -- "$2"
    fi
}

_unfreed() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} subcommand=${COMP_WORDS[1]} i
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            _unfreed_command $((i + 1)) "$word"
            return
        fi
    done
    # Bash splits --view=live into three words.
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $word == = ]] && word=
    _unfreed_value "$previous" "$word" && return

    if [[ $word != -* ]] && ((COMP_CWORD == 1)); then
        _unfreed_add -W 'top explain report watch doctor' -- "$word"
    elif [[ $word != -* && $subcommand == @(report|top|explain) ]]; then
        _unfreed_files -f -- "$word"
    else
        _unfreed_add -W "$(_unfreed_options "$subcommand")" -- "$word"
    fi
}

complete -F _unfreed unfreed
