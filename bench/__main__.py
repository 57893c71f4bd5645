"""The benchmark's command line. However it ends, no broker and no data are left behind."""

import argparse
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import (
    cluster,
    cluster_workloads,
    group_workloads,
    host,
    kafka,
    life_workloads,
    loadgen,
    perf_test,
    repair,
    report,
    scaling,
    scrape,
    scrub,
    security,
    targets,
    transaction_workloads,
    workloads,
)
from bench.errors import BenchError
from bench.results import Sample
from bench.rounds import Rounds
from bench.settings import Settings

BROKERS = ("dhara", "kafka")
GROUPS = {
    "one-node": workloads.ALL,
    "cluster": cluster_workloads.ALL,
    "groups": group_workloads.ALL,
    "life": life_workloads.ALL,
    "scaling": scaling.ALL,
    "security": security.ALL,
    "damage": (scrub.NAME, repair.NAME),
    "targets": (
        *(name for name in workloads.ALL if name != "budget"),
        *cluster_workloads.RATES,
        cluster_workloads.SMALL_FAILOVER,
    ),
}
KNOWN = (
    *dict.fromkeys(name for names in GROUPS.values() for name in names),
    transaction_workloads.NAME,
    perf_test.NAME,
    scrape.NAME,
)
GB = 10**9
MOST_BYTES_A_RUN = 20 * GB
FIO_BYTES = 4 * GB


def main() -> int:
    arguments = _parser().parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return _benchmark(arguments)
    except (BenchError, kafka.SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _benchmark(arguments: argparse.Namespace) -> int:
    binaries = _binaries(arguments.brokers, arguments.binaries, build=not arguments.no_build)
    conditions = host.describe()
    on_three_nodes = {*cluster_workloads.NAMES, repair.NAME}
    if "dhara" in arguments.brokers and on_three_nodes & set(arguments.workloads):
        shards = arguments.shards or cluster.DHARA_SHARDS
        conditions["dhara in a cluster"] = f"--profile {cluster.DHARA_PROFILE} --shards {shards}"
    if "kafka" in arguments.brokers or perf_test.NAME in arguments.workloads:
        kafka.classpath()
        conditions |= {"kafka": kafka.version(), "java": str(kafka.java_release(kafka.java()))}
    arguments.data_dir.mkdir(parents=True, exist_ok=True)
    arguments.json.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix="run-", dir=arguments.data_dir) as scratch:
        settings = _settings(arguments, binaries, Path(scratch).resolve())
        # The script and its tools stay off the broker's CPU.
        os.sched_setaffinity(0, {settings.load_cpu})
        rounds = Rounds(settings)
        try:
            rounds.run()
        finally:
            # What was measured before an interruption is still worth having.
            if rounds.samples:
                _publish(rounds.samples, settings, conditions, arguments.json)
    if not rounds.samples:
        raise BenchError("none of the chosen brokers runs the chosen workloads")
    return 1 if any(sample.outcome.failure for sample in rounds.samples) else 0


def _binaries(brokers: Sequence[str], chosen: Path | None, build: bool) -> Path:
    """The folder of the binaries, which are the release ones unless another is chosen."""
    packages = ["dhara-loadgen", *(["dhara"] if "dhara" in brokers else [])]
    if build and chosen is None:
        command = ["cargo", "build", "--release", *(f"--package={name}" for name in packages)]
        if subprocess.run(command, cwd=kafka.ROOT).returncode != 0:
            raise BenchError("the build failed")
    release = kafka.ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    folder = chosen.resolve() if chosen else release
    for name in packages:
        if not (folder / name).is_file():
            raise BenchError(f"there is no {folder / name}: build it first")
    return folder


def _settings(arguments: argparse.Namespace, binaries: Path, scratch: Path) -> Settings:
    fill_bytes = round(arguments.fill_gb * GB)
    cap_bytes = min(MOST_BYTES_A_RUN, shutil.disk_usage(scratch).free // 2)
    if cap_bytes < (needed := max(fill_bytes, FIO_BYTES)):
        raise BenchError(
            f"{arguments.data_dir} needs {2 * needed / GB:.0f} GB free: pass another --data-dir"
        )
    broker_cpu, load_cpu = host.choose_cpus()
    return Settings(
        workloads=arguments.workloads,
        brokers=arguments.brokers,
        rounds=arguments.rounds,
        duration_s=arguments.duration,
        jit_warm_up_s=arguments.jit_warm_up,
        endurance_s=arguments.endurance,
        idle_s=arguments.idle,
        fill_bytes=fill_bytes,
        keys=arguments.keys,
        segments=arguments.segments,
        cap_bytes=cap_bytes,
        shards=arguments.shards,
        broker_cpu=broker_cpu,
        load_cpu=load_cpu,
        first_port=arguments.first_port,
        binaries=binaries,
        scratch=scratch,
    )


def _publish(
    samples: Sequence[Sample], settings: Settings, conditions: dict[str, str], path: Path
) -> None:
    medians = report.medians(samples)
    verdicts = targets.verdicts(medians)
    results = {
        "conditions": conditions,
        "settings": dataclasses.asdict(settings),
        "medians": medians,
        "targets": [dataclasses.asdict(verdict) for verdict in verdicts],
        "samples": [dataclasses.asdict(sample) for sample in samples],
    }
    facts = conditions | {"rounds": str(settings.rounds), "run": f"{settings.duration_s:g} s"}
    print("; ".join(f"{name}: {value}" for name, value in facts.items()), end="\n\n")
    print(report.markdown(samples), flush=True)
    if verdicts:
        print(f"\n{targets.markdown(verdicts)}", flush=True)
    path.write_text(json.dumps(results, indent=2, default=str) + "\n")
    print(f"wrote {path}", file=sys.stderr)
    if runs := report.typical_runs(samples):
        loadgen.write_page(settings, runs, page := path.with_name(f"{path.stem}.html"))
        print(f"wrote {page}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description="Run Dhara and Apache Kafka in turn under the same load.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    folder = kafka.CACHE / "bench"
    add(
        "--workloads",
        type=_workloads,
        default="one-node",
        help=f"to run, or the sets {', '.join(GROUPS)}",
    )
    add("--brokers", type=_some_of(BROKERS), default=",".join(BROKERS), help="to run them on")
    add("--rounds", type=_whole(1, 100), default=3, help="runs of each, for the median")
    add("--duration", type=_seconds(0.1), default="5s", help="measured in each rate run")
    add("--jit-warm-up", type=_seconds(0), default="70s", help="of bursts, before Kafka counts")
    add("--endurance", type=_seconds(1), default="600s", help="of load in `endurance`")
    add("--idle", type=_seconds(1), default="15s", help="`idle` waits, and then measures")
    add("--fill-gb", type=_gigabytes, default=3, help="written before a measurement")
    add("--keys", type=_whole(1000, 50_000_000), default=10_000_000, help="in `compaction`")
    add("--segments", type=_whole(1, 500_000), default=50_000, help="sealed, in `segments`")
    add("--shards", type=_whole(1, 1024), help="for each node of Dhara")
    add("--first-port", type=_whole(1024, 65000), default=19300, help="on loopback")
    add("--data-dir", type=Path, default=folder, help="a folder on the disk to measure")
    add("--json", type=Path, default=folder / "results.json", help="where every sample goes")
    add("--no-build", action="store_true", help="use the release binaries as they are")
    add("--binaries", type=Path, help="a folder of binaries to use as they are")
    return parser


def _workloads(text: str) -> tuple[str, ...]:
    chosen = _some_of([*KNOWN, *GROUPS])(text)
    return tuple(name for each in chosen for name in GROUPS.get(each, [each]))


def _some_of(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    def names(text: str) -> tuple[str, ...]:
        chosen = tuple(text.split(","))
        if not set(chosen) <= set(known):
            raise argparse.ArgumentTypeError(f"list some of {','.join(known)}")
        return chosen

    return names


def _whole(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least} to {most}")
        return int(text)

    return number


def _seconds(least: float) -> Callable[[str], float]:
    def seconds(text: str) -> float:
        value = float(text.removesuffix("s"))
        if not least <= value <= 3600:
            raise argparse.ArgumentTypeError(f"it must be from {least:g}s to 3600s")
        return value

    return seconds


def _gigabytes(text: str) -> float:
    most = MOST_BYTES_A_RUN // GB
    if not 0.01 <= float(text) <= most:
        raise argparse.ArgumentTypeError(f"it must be from 0.01 to {most}")
    return float(text)


if __name__ == "__main__":
    sys.exit(main())
