#!/usr/bin/env bash
# Builds the fuzz targets, and runs each for some seconds. See README.md.
set -euo pipefail

(($# > 0)) || {
    echo "usage: fuzz/run.sh SECONDS [TARGET]...   or   fuzz/run.sh FILE TARGET" >&2
    exit 2
}
input=
[[ $1 =~ ^[0-9]+$ ]] || input=$(realpath --canonicalize-existing "$1")
readonly seconds=$1
shift
cd "$(dirname "${BASH_SOURCE[0]}")"
cargo fuzz --version >/dev/null || {
    echo "Install cargo-fuzz first: cargo install cargo-fuzz" >&2
    exit 1
}
targets=("$@")
((${#targets[@]} > 0)) || mapfile -t targets < <(cargo fuzz list)

# Printing a backtrace takes more memory than some targets are allowed.
export RUST_BACKTRACE=0
readonly output=$PWD/../target/fuzz
RUSTFLAGS=-Cdebuginfo=0 cargo fuzz build --features libfuzzer --codegen-units 64 \
    --sanitizer "${SANITIZER:-none}" --target-dir "$output"
programs=$output/$(rustc --print host-tuple)/release
[[ -z $input ]] || exec "$programs/${targets[0]}" "$input"

# Prints one line, and on a failure the end of the log.
run() {
    local log=$output/$1.log status=0
    mkdir -p "corpus/$1" "artifacts/$1"
    "$programs/$1" "corpus/$1" -artifact_prefix="$PWD/artifacts/$1/" \
        -max_total_time="$seconds" -max_len=16384 -timeout=60 -entropic_scale_per_exec_time=1 \
        &>"$log" || status=$?
    if ((status == 0)); then
        echo "$1: clean. $(grep -E '^#[0-9]+\s+DONE' "$log")"
    else
        echo "$1: FAILED with status $status. From $log:"
        grep -v '^#[0-9]' "$log" | tail -n 25 | cut -c -300
    fi
    ((status == 0))
}
export -f run
export output programs seconds
# shellcheck disable=SC2016 # The inner shell expands it.
((seconds == 0)) || printf '%s\n' "${targets[@]}" | xargs -P "${JOBS:-1}" -I {} bash -c 'run "$1"' run {}
