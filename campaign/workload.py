"""The nodes, topics, groups and records that the clients, the faults and the checker all know."""

import zlib
from dataclasses import dataclass


def partition_of(topic: str, index: int) -> str:
    return f"{topic}-{index}"


def split(partition: str) -> tuple[str, int]:
    topic, _, index = partition.rpartition("-")
    return topic, int(index)


@dataclass(frozen=True)
class Topic:
    name: str
    partition_count: int
    is_compacted: bool = False

    @property
    def partitions(self) -> list[str]:
        return [partition_of(self.name, index) for index in range(self.partition_count)]


NODES = (1, 2, 3, 4)
VOTERS = NODES[:3]

# Writers write it, and the groups read it.
EVENTS = Topic("events", 4)
# Copiers write each event to it, in transactions.
COPIES = Topic("copies", 3)
# Writers and copiers both write it, with tombstones.
TABLE = Topic("table", 2, is_compacted=True)
TOPICS = (EVENTS, COPIES, TABLE)
PARTITIONS = [partition for topic in TOPICS for partition in topic.partitions]

# Each is named for its protocol.
MEMBER_GROUPS = ("classic", "consumer")
COPIER_GROUP = "copiers"
GROUPS = (*MEMBER_GROUPS, COPIER_GROUP)

SESSION_MS = 3000
TOMBSTONE_S = 5
# A client gives a request up after no less than this, and then sends it again. So a call that took
# less has left no copy of its request in the network, which could arrive after the next call.
RETRY_S = 1.5
NAME_HEADER = "name"


def mark(name: bytes, key: bytes | None, value: bytes | None) -> str:
    """A record's name and checksum, so that a record with a changed byte is another record."""
    checksum = zlib.crc32(b"null" if value is None else value, zlib.crc32(key or b""))
    return f"{name.decode(errors='replace')}:{checksum:08x}"
