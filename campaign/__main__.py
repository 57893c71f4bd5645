"""Runs Dhara and real clients under seeded faults, and checks what the clients saw.

It needs root. docs/campaign.md has the faults and the rules.
"""

import argparse
import os
import re
import secrets
import shutil
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from tests.harness.broker import BINARY
from tests.harness.process import ROOT

from . import faults, sandbox
from .checker import judge
from .history import Began, decode
from .recorder import Recorder
from .run import Campaign
from .stage import AbandonedError, Stage
from .summary import summarize

HISTORY = "history.jsonl"
PASSED, FAILED, MISUSED, INTERRUPTED = 0, 1, 2, 130


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        if options.check:
            return _check(options.check / HISTORY if options.check.is_dir() else options.check)
        if options.inside:
            return _run(options)
        if os.geteuid() != 0:
            parser.error("a campaign makes namespaces and mounts: run it as root")
        if not options.binary.is_file():
            parser.error(f"{options.binary} is missing: run `cargo build`, or give --binary")
        return _run_each(options)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return MISUSED
    except KeyboardInterrupt:
        return INTERRUPTED


def _run_each(options: argparse.Namespace) -> int:
    options.output.mkdir(parents=True, exist_ok=True)
    seeds, failed = range(options.seed, options.seed + options.runs), []
    for seed in seeds:
        folder = tempfile.mkdtemp(prefix=f"{seed}-", dir=options.output)
        os.chmod(folder, 0o755)
        print(f"Seed {seed}, with its history and logs in {folder}", flush=True)
        if sandbox.run_inside([*sys.argv[1:], f"--seed={seed}", f"--inside={folder}"]) != PASSED:
            failed.append(seed)
    if len(seeds) > 1:
        print(f"{len(seeds) - len(failed)} of {len(seeds)} runs passed. Failed seeds: {failed}")
    return FAILED if failed else PASSED


def _run(options: argparse.Namespace) -> int:
    folder, seed, scratch = options.inside, options.seed, sandbox.SCRATCH
    kinds = {it: faults.ALL[it] for it in options.faults} or (
        faults.SOAK if options.soak else faults.ALL
    )
    sandbox.mount_scratch()
    # A build may replace the original meanwhile.
    binary = Path(shutil.copy(options.binary, scratch / "dhara"))
    with ExitStack() as cleanup:
        recorder = Recorder(cleanup.enter_context((folder / HISTORY).open("w", buffering=1)))
        recorder.note(Began(seed, options.soak, datetime.now(UTC).isoformat()))
        stage = Stage(cleanup, recorder, binary, scratch, folder, seed, options.patience)
        try:
            Campaign(stage, kinds, seed, options.brisk).run(options.duration)
        except AbandonedError:
            print("The campaign cannot go on.")
    status = _check(folder / HISTORY)
    for node in stage.nodes if status != PASSED else ():
        node.keep_data(folder)
    return status


def _check(history: Path) -> int:
    with history.open() as lines:
        try:
            verdict = judge(map(decode, lines))
        except ValueError as error:
            print(f"error: {history}: {error}", file=sys.stderr)
            return MISUSED
    print(f"\n{summarize(verdict)}\n", flush=True)
    return FAILED if verdict.findings else PASSED


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 10m or 2h")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m campaign", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    add(
        "--duration",
        type=_seconds,
        default="10m",
        metavar="TIME",
        help="of a run, which also goes on until each fault has taken effect (default: 10m)",
    )
    add("--runs", type=_count, default=1, help="each on a new cluster, with the next seed")
    add("--binary", type=Path, default=BINARY, help="default: target/debug/dhara")
    add("--soak", action="store_true", help="restart no node, and fail if any keeps growing")
    add("--brisk", action="store_true", help="four short faults at a time")
    add(
        "--faults",
        nargs="+",
        choices=faults.ALL,
        default=[],
        metavar="FAULT",
        help=f"only these of: {', '.join(faults.ALL)}",
    )
    add(
        "--patience",
        type=_seconds,
        default="60s",
        metavar="TIME",
        help="how long a recovery may take (default: 60s)",
    )
    add(
        "--output",
        type=Path,
        default=ROOT / ".cache" / "campaign",
        metavar="FOLDER",
        help="gets a folder for each run (default: .cache/campaign)",
    )
    add("--check", type=Path, metavar="FOLDER", help="only judge a saved history again")
    add("--inside", type=Path, help=argparse.SUPPRESS)
    return parser


if __name__ == "__main__":
    sys.exit(main())
