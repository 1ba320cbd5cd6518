# shellcheck shell=bash
# Runs commands as concurrent stages. A stage's output is printed when it ends, and a failure stops no other stage.

# One more than the cores, because the stages also wait for leases and timeouts.
max_running_stages=$(($(nproc) + 1))
stage_directory=$(mktemp -d)
declare -A stage_indexes_by_pid=()
stage_names=() stage_results=() failed_stage_count=0

stop_stages() {
    for pid in "${!stage_indexes_by_pid[@]}"; do kill -- "-$pid" 2>/dev/null || true; done
    rm -rf "$stage_directory"
}
trap stop_stages EXIT

start_stage() {
    local index=${#stage_names[@]}
    while ((${#stage_indexes_by_pid[@]} >= max_running_stages)); do wait_for_next_stage; done
    stage_names+=("$*")
    echo "== started: $*"
    set -m  # Gives the stage its own process group. Without job control, it would also ignore SIGINT.
    (
        TIMEFORMAT="%0R %0U %0S"
        set +e  # Otherwise a failure would end this subshell before `time` has printed.
        { time "$@" </dev/null &>"$stage_directory/$index.log"; } 2>"$stage_directory/$index.time"
    ) &
    set +m
    stage_indexes_by_pid[$!]=$index
}

wait_for_next_stage() {
    local pid index result=passed wall_seconds user_seconds system_seconds
    # Not `wait -n`, which misses a stage that has ended before the call.
    while true; do
        for pid in "${!stage_indexes_by_pid[@]}"; do kill -0 "$pid" 2>/dev/null || break 2; done
        sleep 0.2
    done
    wait "$pid" || result=FAILED failed_stage_count=$((failed_stage_count + 1))
    index=${stage_indexes_by_pid[$pid]}
    unset "stage_indexes_by_pid[$pid]"
    read -r wall_seconds user_seconds system_seconds < <(tail -n 1 "$stage_directory/$index.time")
    printf -v "stage_results[$index]" '%-6s %5d s %5d s  %s' \
        "$result" "$wall_seconds" $((user_seconds + system_seconds)) "${stage_names[index]}"
    echo "== $result in $wall_seconds s: ${stage_names[index]}"
    cat "$stage_directory/$index.log"
}

wait_for_stages() {
    while ((${#stage_indexes_by_pid[@]})); do wait_for_next_stage; done
}

exit_with_summary() {
    wait_for_stages
    printf '== summary\n%-6s %7s %7s  %s\n' result time CPU stage
    printf '%s\n' "${stage_results[@]}"
    echo "== $failed_stage_count of ${#stage_names[@]} stages failed, in $SECONDS s"
    exit $((failed_stage_count > 0))
}
