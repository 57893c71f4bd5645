#!/usr/bin/env bash
# Runs a cluster of three nodes on this host, until Ctrl-C.
#
#   scripts/local-cluster.sh [FLAG...]    the flags go to each `dhara serve`
#
# Clients connect to ports 9092 to 9094, and peers to 9192 to 9194. The consoles are at ports 9180 to 9182
# of 127.0.0.1. These variables are read:
#
#   CLUSTER_HOST      the address to listen on [127.0.0.1]
#   CLUSTER_DATA      gets a data folder for each node [./dhara-cluster]
#   CLUSTER_PROGRAM   the dhara binary [built here, in release mode]
set -euo pipefail

host=${CLUSTER_HOST:-127.0.0.1}
data=${CLUSTER_DATA:-dhara-cluster}
program=${CLUSTER_PROGRAM:-}
if [[ -z $program ]]; then
    root=$(dirname "${BASH_SOURCE[0]}")/..
    cargo build --release --bin dhara --manifest-path "$root/Cargo.toml"
    program=${CARGO_TARGET_DIR:-$root/target}/release/dhara
fi

stop() {
    trap '' INT TERM
    local running
    mapfile -t running < <(jobs -pr)
    # A node may have ended since it was listed.
    ((${#running[@]} == 0)) || kill "${running[@]}" 2>/dev/null || true
    wait
}
trap stop EXIT
trap 'exit 0' INT TERM

nodes=()
for id in 1 2 3; do
    "$program" serve --node-id "$id" --voters "1@$host:9192,2@$host:9193,3@$host:9194" \
        --listen "$host:$((9091 + id))" --http "127.0.0.1:$((9179 + id))" --data-dir "$data/$id" \
        --shards 1 --memory 512MiB --profile shared "$@" \
        2> >(trap '' INT TERM && exec sed -u "s/^/node $id: /" >&2) &
    nodes+=($!)
    echo "Node $id is process $!, for clients on $host:$((9091 + id))."
done
echo "Ctrl-C stops them. Their data stays in $data."

# The others go on when one is killed, which is what a cluster is for.
status=0
for node in "${nodes[@]}"; do
    wait "$node" || status=1
done
((status == 0))
