"""When compaction may have taken a record away."""

from collections import defaultdict

from campaign.history import Read, Sent
from campaign.workload import TOMBSTONE_S

from .facts import Facts


class Compaction:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        updates: dict[str, list[Sent]] = defaultdict(list)
        for sent in facts.all(Sent):
            if sent.key is not None:
                updates[sent.key].append(sent)
        # When the first record was sent that can have replaced each.
        self._replaced_at: dict[str, float] = {}
        for alike in updates.values():
            for index, sent in enumerate(alike):
                later = (alike[it] for it in range(index + 1, len(alike)))
                if successor := next((it for it in later if self._replaces(it, sent)), None):
                    self._replaced_at[sent.record] = successor.at

    def objection(self, read: Read, offset: int, missing: Sent) -> str | None:
        """Why the read should have had a record that counts, if it should."""
        if self._replaced_at.get(missing.record, read.at) < read.at:
            return None
        if not missing.is_tombstone:
            return f"the latest value of {missing.key}"
        if read.at - missing.at < TOMBSTONE_S:
            return f"a tombstone younger than {TOMBSTONE_S} s"
        for earlier, record in zip(read.offsets, read.records, strict=True):
            sent = self._facts.sent.get(record)
            is_value = sent and sent.key == missing.key and not sent.is_tombstone
            if sent and is_value and earlier < offset and self._facts.counts(sent):
                return f"the tombstone of {record}, which it was given"
        return None

    def may_take(self, sent: Sent) -> bool:
        """Whether a record can be gone by the end."""
        return sent.is_tombstone or sent.record in self._replaced_at

    def _replaces(self, later: Sent, sent: Sent) -> bool:
        offsets = self._facts.offsets
        if not self._facts.counts(later):
            return False
        # A tombstone whose writer was killed can come and go unseen. A value would have stayed.
        if later.record not in offsets:
            return later.is_tombstone
        return offsets[later.record] > offsets.get(sent.record, -1)
