"""The data folders that releases left after `kill -9`: what they hold, and their files."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.harness.broker import Broker
from tests.harness.process import ROOT
from tests.harness.transactions import Entry
from tests.harness.wire import batch_of

HERE = Path(__file__).parent
LEVELS = sorted(int(re.findall(r"\d+", it.name)[0]) for it in HERE.glob("level-*.tar.xz"))
# The records grow old in the repository. Little memory makes small journals.
FLAGS = [
    "--memory=64MiB",
    "--authorize",
    "--set=super.users=User:ANONYMOUS",
    "--set=log.retention.ms=-1",
    "--set=offsets.retention.minutes=2147483647",
    "--set=log.cleaner.backoff.ms=50",
    "--set=offsets.topic.num.partitions=2",
    "--set=transaction.state.log.num.partitions=2",
]

KEYS = 10
EVENTS = [Entry(offset, f"key {offset % KEYS}", f"value {offset}") for offset in range(60)]

# From level 2 on. An aborted transaction follows the committed one, and a third is left open.
COMMITTED_OFFSET = 17
PAID = [Entry(0, None, "committed")]

# From level 3 on.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
INDEXED = [Entry(offset, None, f"{offset:<1000}") for offset in range(1700)]
INDEXED_FROM_MS = 1_700_000_000_000
TRIMMED_TO = 5
# Their compaction is under way. Long keys that come often are what memory has no room for.
SWEPT = [Entry(offset, f"{offset % KEYS:<200}", str(offset // 100)) for offset in range(4000)]
JOURNALLED = "only the journal has this"
# Each names a user, a group and more. The first are in the metadata's snapshot, and the others in
# the entries after it.
ERAS = ["early", "late"]
LIVE_SETTINGS = {"early": "max.connections", "late": "max.connections.per.ip"}
GROUP_PROTOCOLS = {"classic": "eager", "consumer": "consumer"}

# From level 4 on. `lost` and `salvaged` have EVENTS with this one damaged, and the second has since
# been compacted.
DAMAGED = EVENTS[20]
# The node was refounded after the first of ERAS, and that left its metadata in `*.aside`.
# Each draft lasts only a moment, so it is the first half of a file of the kind that it becomes.
DRAFTS = {
    "identity.draft": "identity",
    "journals/0.draft": "journals/*-0.checkpoint",
    "journals/0.mirror.draft": "journals/*-0.mirror",
    "metadata/founding": "metadata/*.raft",
}


def archive(level: int) -> Path:
    return HERE / f"level-{level}.tar.xz"


def unpack(level: int, folder: Path) -> None:
    with tarfile.open(archive(level)) as packed:
        packed.extractall(folder)


@contextmanager
def running(broker: Broker, *, shards: int = 1) -> Iterator[Broker]:
    broker.flags += FLAGS
    try:
        broker.start(shards)
        yield broker
        broker.stop()
    finally:
        broker.kill()


def numbered_batch(sequence: int) -> bytes:
    """Of an idempotent producer, for `Connection.produce`."""
    return batch_of(8, sequence, (4242, 3, sequence))


def undocumented_files(folder: Path) -> list[str]:
    kinds = _documented_kinds()
    return [name for name in _files(folder) if not any(_is_of(kind, name) for kind in kinds)]


def missing_kinds(folder: Path, level: int) -> list[str]:
    """What a folder lacks of the files that a release of that level writes, and of their states."""
    names = _files(folder)
    due = [kind for kind, since in _documented_kinds().items() if since <= level]
    missing = [kind for kind in due if not any(_is_of(kind, name) for name in names)]

    def files(pattern: str) -> list[Path]:
        return sorted(folder.glob(pattern))

    def have(pattern: str, text: str) -> bool:
        return any(text.encode() in it.read_bytes() for it in files(pattern))

    indexes = files("partitions/indexed-*/*index")
    states = {
        "entries in both indexes of a sealed and an active segment": (
            len(indexes) == 4 and all(it.stat().st_size > 1000 for it in indexes)
        ),
        "a record that only a journal has": (
            have("journals/*.journal", JOURNALLED) and not have("partitions/*/*.log", JOURNALLED)
        ),
        "a snapshot later than the founding one": not files("metadata/0000000001.raft"),
        "an unfinished compaction": is_compacting(folder),
    }
    return missing + [state for state, is_there in states.items() if not is_there]


def is_compacting(folder: Path) -> bool:
    """Whether `swept` has a new segment beside the one that it is to replace."""
    patterns = ["journals/*.keys.draft", f"*/swept-*/{0:020}.log", f"*/swept-*/{0:020}.*.log"]
    return all(any(folder.glob(pattern)) for pattern in patterns)


def _files(folder: Path) -> list[str]:
    return [str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file()]


def _documented_kinds() -> dict[str, int]:
    """The manual's paths, each with the first level whose packed folder must have it."""
    page = (ROOT / "docs" / "formats.md").read_text()
    table = page.partition("\n## The data folder\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?`) \|.*\| (\d*) ?\|$", table, re.M)
    assert rows, "docs/formats.md has no table of files"
    kinds = {}
    for cell, level in rows:
        paths = re.findall("`(.*?)`", cell.replace("…", "partitions/<topic>-<partition>.<id>"))
        for path in paths:
            # A bare name is in the folder of its row's first path.
            kinds[path if "/" in path else str(Path(paths[0]).with_name(path))] = int(level or 0)
    return kinds


def _is_of(kind: str, name: str) -> bool:
    return re.fullmatch(re.sub(r"<\w+>", "[^/.]+", re.escape(kind)), name) is not None
