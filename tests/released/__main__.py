"""Records what a release promises, and tries an upgrade from an older one.

Each command takes the programs in target/debug, or under CARGO_TARGET_DIR, for today's.
"""

import argparse
import signal
from pathlib import Path

from . import packing, rolling, surface


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.released", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("record", help="add the new flags, metrics and so on to surface.txt")
    pack = commands.add_parser("pack", help="write level-LEVEL.tar.xz; needs faketime")
    pack.add_argument("level", type=int, help="the format level that today's dhara writes")
    roll = commands.add_parser("roll", help="upgrade three nodes under a verifying load")
    roll.add_argument("older", type=Path, help="the dhara to upgrade from")
    options = parser.parse_args()
    # So that the nodes are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    match options.command:
        case "record":
            print("\n".join(surface.record()) or "Nothing is new.")
        case "pack":
            print(f"Wrote {packing.pack(options.level)}.")
        case "roll":
            records = rolling.upgrade(options.older.resolve(strict=True))
            print(f"{records} records were acknowledged, and each was read once and in order.")


main()
