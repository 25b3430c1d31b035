# shellcheck shell=bash
# What the guests' scripts share.

# keep NAME COMMAND...: runs the command, and prints its exit code and output for the test to find.
keep() {
    local output code=0
    output=$("${@:2}") || code=$?
    printf '@@case %s %s\n%s\n@@end\n' "$1" "$code" "$output"
}

json() { imgvet "$@" --format json; }

# during ACTION ARGUMENTS...: runs imgvet, and once it is measuring, calls ACTION with its process id.
during() {
    local log pid
    log=$(mktemp)
    imgvet "${@:2}" --format json 2>"$log" &
    pid=$!
    until grep -q '^measuring' "$log" || ! kill -0 "$pid" 2>/dev/null; do sleep 0.2; done
    sleep 2
    "$1" "$pid"
    wait "$pid"
}

terminate() { kill -TERM "$1"; }
kill_outright() { kill -KILL "$1"; }

# Everything that imgvet may change, and must put back.
setup() {
    rdma link | cut -d' ' -f2,7- | sort
    rdma system show
    ip netns list
    ip -brief -4 address | sort
    ip -4 route | sed 's/ linkdown//'
    grep -o ^rdma_rxe /proc/modules
    ls -A /run/imgvet 2>/dev/null
}

# interface NAME ADDRESS
interface() {
    ip address add "$2" dev "$1"
    ip link set "$1" mtu 9000 up
}
