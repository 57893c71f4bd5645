"""Judges what a group's members report, in the order in which it happened."""

from collections import Counter

Partition = tuple[str, int]


class Ledger:
    """Fails at the first event that gives a partition two owners, or skips or repeats a record."""

    def __init__(self) -> None:
        self.owners: dict[Partition, str] = {}
        self.positions: Counter[Partition] = Counter()
        # How many partitions have been assigned, and how many revoked.
        self.counts: Counter[str] = Counter()
        self._floors: dict[Partition, int] = {}
        self._leavers: set[str] = set()

    def owned_by(self, member: str) -> set[Partition]:
        return {partition for partition, owner in self.owners.items() if owner == member}

    def enter(self, line: str) -> None:
        match line.split():
            case [member, "assigned", topic, index]:
                owner = self.owners.setdefault((topic, int(index)), member)
                assert owner == member, f"{line}: {owner} still has it"
                self.counts["assigned"] += 1
            case [member, "revoked", _, _] if member in self._leavers:
                pass
            case [member, "revoked", topic, index]:
                owner = self.owners.pop((topic, int(index)), None)
                assert owner == member, f"{line}: its owner is {owner}"
                self.counts["revoked"] += 1
            case [member, "read", topic, index, offset]:
                self._enter_read(member, (topic, int(index)), int(offset))
            case [member, "leaving"]:
                self._release(member)
            case [_, "lost", _, _]:
                raise AssertionError(f"{line}: the group has expelled a live member")
            case _:
                raise AssertionError(f"not an event: {line!r}")

    def enter_kill(self, member: str, committed: dict[Partition, int]) -> None:
        """Its successors may go back, but not behind offsets that were committed before."""
        self._floors |= {partition: committed[partition] for partition in self.owned_by(member)}
        self._release(member)

    def _enter_read(self, member: str, partition: Partition, offset: int) -> None:
        read = f"{member} read {offset} of {partition}"
        owner, position = self.owners.get(partition), self.positions[partition]
        assert owner == member, f"{read}, whose owner is {owner}"
        assert offset <= position, f"{read}, and skipped from {position}"
        assert offset >= self._floors.pop(partition, position), f"{read} again, from {position}"
        self.positions[partition] = offset + 1

    def _release(self, member: str) -> None:
        self._leavers.add(member)
        self.owners = {p: owner for p, owner in self.owners.items() if owner != member}
