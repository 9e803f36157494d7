# shellcheck shell=bash
# Completion for bash. The binary knows the words; where it offers none, bash offers paths.
_lockstep() {
    local line=${COMP_LINE:0:COMP_POINT}
    mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" help --complete "$line" 2>/dev/null)
    [[ ${COMPREPLY[0]-} != *[.=] ]] || compopt -o nospace
    # Bash replaces only $2, which starts after the last =.
    local word=${line##*[[:blank:]]}
    COMPREPLY=("${COMPREPLY[@]#"${word%"$2"}"}")
}
complete -o bashdefault -o default -F _lockstep lockstep
