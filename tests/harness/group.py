"""A group of real member processes, on a topic that keeps being written."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaException

from .admin import Admin
from .feed import Feed
from .ledger import Ledger, Partition
from .members import Kind
from .process import TIMEOUT_S
from .waiting import wait_until

PARTITIONS = 6
SESSION_MS = 45_000
# For tests that wait until a killed member is missed. A busy host must not silence one as long.
SHORT_SESSION_MS = 10_000
SETTINGS = {"group.consumer.heartbeat.interval.ms": "300"}
LINES_SHOWN = 40


class Group:
    """Its members append to one file, which so has their events in order. Each wait judges them."""

    def __init__(self, bootstrap: str, name: str, folder: Path) -> None:
        self.name = self.topic = name
        self.admin = Admin(bootstrap)
        self.ledger = Ledger()
        self._bootstrap = bootstrap
        self._folder = folder
        self._members: dict[str, subprocess.Popen[bytes]] = {}
        self._events = folder / "events"
        self._events.touch()
        self._judged_bytes = 0
        self._feed = Feed(bootstrap)

    def add_topic(self, topic: str, partitions: int) -> None:
        """Creates and feeds a topic that the members are expected to read."""
        self.admin.create_topic(topic, partitions)
        self._feed.add(topic, partitions)

    def grow_topic(self, partitions: int) -> None:
        self.admin.grow_topic(self.topic, partitions)
        self._feed.add(self.topic, partitions)

    def join(self, member: str, kind: Kind, **options: object) -> None:
        """Starts a member, under a name that the group has not yet seen."""
        usual = {"bootstrap": self._bootstrap, "group": self.name, "name": member}
        usual |= {"topic": self.topic, "session_ms": SESSION_MS}
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in (usual | options).items()]
        with self._events.open("ab") as events, (self._folder / f"{member}.log").open("xb") as log:
            self._members[member] = subprocess.Popen(
                [*map(str, kind.command()), *flags],
                stdin=subprocess.PIPE,
                stdout=events,
                stderr=log,
            )

    def leave(self, member: str) -> None:
        process = self._members[member]
        process.communicate(timeout=TIMEOUT_S)
        del self._members[member]
        assert process.returncode == 0, f"{member} left with status {process.returncode}"

    def kill(self, member: str) -> None:
        committed = self.admin.committed(self.name)
        self._judge()
        _end(self._members.pop(member))
        self._judge()
        self.ledger.enter_kill(member, committed)

    def settle(self, group_type: str) -> None:
        """Waits until the coordinator and the members agree on even shares, and those are read."""

        def is_settled() -> bool:
            described = self.admin.describe(self.name)
            shares = {
                member.client_id: {(p.topic, p.partition) for p in share.topic_partitions}
                for member in described.members
                if (share := member.assignment)
            }
            sizes = [len(share) for share in shares.values()]
            return (
                (described.state.name, described.type.name) == ("STABLE", group_type.upper())
                and len(described.members) == len(self._members)
                and shares == {member: self.ledger.owned_by(member) for member in self._members}
                and self.ledger.owners.keys() == self._feed.partitions
                and max(sizes) - min(sizes) <= 1
            )

        self.wait_until(is_settled, f"a stable {group_type} group of {list(self._members)}")
        self.carry_on()

    def carry_on(self) -> None:
        """Waits until more records of each owned partition have been read and committed."""
        self._judge()
        marks = {partition: self.ledger.positions[partition] for partition in self.ledger.owners}

        def has_moved() -> bool:
            committed = self.admin.committed(self.name)
            return all(committed.get(partition, 0) > mark for partition, mark in marks.items())

        self.wait_until(has_moved, f"commits beyond {marks}")

    def drain(self) -> dict[Partition, int]:
        """Stops the writes, waits until all are read and committed, and gives the ends."""
        ends = self._feed.finish()
        self.wait_until(lambda: self.ledger.positions == ends, f"reads up to {ends}")
        self.wait_until(lambda: self.admin.committed(self.name) == ends, f"commits of {ends}")
        return ends

    def disband(self) -> None:
        """Has each member leave, and waits until the group is empty."""
        while self._members:
            self.leave(next(iter(self._members)))
            if self._members:
                self.wait_until(
                    lambda: self.ledger.owners.keys() == self._feed.partitions, "a hand-over"
                )
        self.wait_until(
            lambda: self.admin.describe(self.name).state.name == "EMPTY", "an empty group"
        )

    def wait_until(self, is_reached: Callable[[], bool], goal: str) -> None:
        def is_reached_in_order() -> bool:
            self._judge()
            try:
                return is_reached()
            except KafkaException as error:
                # The group may not exist yet, or its coordinator may be moving.
                print(f"while waiting for {goal}: {error}")
                return False

        wait_until(is_reached_in_order, goal)
        self._judge()

    def close(self) -> None:
        self._feed.stop()
        for process in self._members.values():
            _end(process)

    def account(self) -> str:
        """What a failure shows."""
        changes = [line for line in self._events.read_text().splitlines() if " read " not in line]
        parts = [f"--- the group {self.name}, at {dict(self.ledger.positions)}", ", ".join(changes)]
        for log in sorted(self._folder.glob("*.log")):
            lines = log.read_text(errors="replace").splitlines()
            parts += [f"--- {log.name}", *lines[-LINES_SHOWN:]]
        return "\n".join(parts)

    def _judge(self) -> None:
        for member, process in self._members.items():
            assert process.poll() is None, f"{member} ended with status {process.returncode}"
        whole_lines, end, _ = self._events.read_text()[self._judged_bytes :].rpartition("\n")
        self._judged_bytes += len(whole_lines + end)
        for line in whole_lines.splitlines():
            self.ledger.enter(line)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate(timeout=TIMEOUT_S)


@contextmanager
def fed_group(bootstrap: str, name: str) -> Iterator[Group]:
    """A group with no members yet, and a topic of the same name. No member outlives the block."""
    with TemporaryDirectory(prefix="dhara-test-") as folder, ExitStack() as stack:
        group = Group(bootstrap, name, Path(folder))
        stack.callback(group.close)
        try:
            group.add_topic(name, PARTITIONS)
            yield group
        except Exception as error:
            error.add_note(group.account())
            raise
