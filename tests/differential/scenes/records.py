"""Records are written, read, searched and deleted."""

import time

from .. import batches
from ..episode import Episode
from ..servers import INTERNAL_TOPICS
from .scene import TIMEOUT_MS, Scene

DAY_MS = 86_400_000
# Far enough from the clock not to be taken for it.
BASE_MS = int(time.time() * 1000) // DAY_MS * DAY_MS - DAY_MS


def batch(e: Episode, version: int) -> dict:
    records = [
        {
            "Timestamp": BASE_MS + e.random.randrange(100),
            "Key": None if e.chance(0.05) else e.pick(b"", b"k", b"key"),
            "Value": e.pick(None, b"", b"value", b"v" * 100),
            "Headers": e.pick([], [], [(b"h", b"1"), (b"h", None)]),
        }
        for _ in range(e.pick(1, 2, 5))
    ]
    codec = e.pick(batches.NONE, *range(batches.ZSTD + (version >= 7)))
    return {"Attributes": codec, "Records": records}


def _flawed(e: Episode, good: dict) -> list[dict]:
    first, *rest = good["Records"]
    flaw = e.pick(
        *({"Magic": it} for it in (0, 1, 3)),
        *({"Attributes": it} for it in (batches.ZSTD, 5, batches.CONTROL, batches.TRANSACTIONAL)),
        *({"Count": it} for it in (0, -1, len(rest) + 2)),
        *({"Cut": it} for it in (1, 30)),
        *({"Records": [first | it, *rest]} for it in ({"Delta": 3}, {"Key": None})),
        *({"Records": [first | {"Timestamp": it}, *rest]} for it in (-1, BASE_MS + 9 * DAY_MS)),
        {"Records": [first | {"Value": e.random.randbytes(3000)}]},
        {"Records": []},
        {"Attributes": good["Attributes"] | batches.LOG_APPEND_TIME},
        {"Crc": 1},
        {"BaseOffset": 5},
        {"LeaderEpoch": 5},
        {"LastOffsetDelta": 9},
        {"MaxTimestamp": BASE_MS - 1},
        {"BaseSequence": -5},
        {"Body": b"not records at all"},
        None,
    )
    return [good | flaw] if flaw else [good, good]


class Reading(Scene):
    """The requests that any scene with records may make."""

    def __init__(self, episode: Episode) -> None:
        super().__init__(episode)
        self.ends: dict[tuple[str, int], int] = {}
        self.session, self.session_epoch, self.session_version = 0, 0, 0

    def write(self, version: int, topics: list[dict], **fields: object) -> dict[tuple, str]:
        """Gives each partition's error."""
        fields = {"Acks": -1, "TimeoutMs": TIMEOUT_MS} | fields
        reply = self.e.ask("Produce", version, TopicData=topics, **fields)
        names, found = {it["TopicId"]: it["Name"] for it in topics}, {}
        for topic in reply.get("Responses", []):
            for it in topic["PartitionResponses"]:
                partition = topic.get("Name") or names[topic["TopicId"]], it["Index"]
                found[partition] = it["ErrorCode"]
                self.ends[partition] = max(self.ends.get(partition, 0), it["BaseOffset"] + 1)
        return found

    def has_same_sizes(self, _topic: str) -> bool:
        """Markers and recompressed batches do not."""
        return False

    def offset(self, topic: str, index: int) -> int:
        end = self.ends.get((topic, index), 0)
        return self.e.pick(0, end, self.e.random.randint(0, end), end + 50 * self.e.chance(0.3))

    def fetch(self) -> None:
        e, version = self.e, self.e.version("Fetch")

        def partition(topic: str, index: int) -> dict:
            return {
                "Partition": index,
                "FetchOffset": self.offset(topic, index),
                "CurrentLeaderEpoch": e.pick(-1, 0),
                "LastFetchedEpoch": e.pick(-1, -1, 0),
                "PartitionMaxBytes": 300
                if self.has_same_sizes(topic) and e.chance(0.4)
                else 1 << 20,
            }

        session, epoch = e.pick((0, -1), (0, -1), (self.session, 0), (self.session, -1))
        if self.session and e.chance(0.6):
            session, epoch, version = self.session, self.session_epoch, self.session_version
        reply = e.ask(
            "Fetch",
            version,
            MaxBytes=1 << 24,
            IsolationLevel=e.pick(0, 1),
            SessionId=session,
            SessionEpoch=epoch,
            Topics=self.topics("Partitions", partition),
            ForgottenTopicsData=self.topics("Partitions") if epoch > 0 and e.chance(0.3) else [],
        )
        if version >= 7:
            self.session = reply.get("SessionId", 0)
            self.session_epoch, self.session_version = epoch + 1, version

    def list_offsets(self) -> None:
        def partition(_topic: str, index: int) -> dict:
            sought = self.e.pick(-1, -1, -2, -3, -4, -5, BASE_MS + self.e.random.randrange(120))
            return {"PartitionIndex": index, "Timestamp": sought}

        topics = self.topics("Partitions", partition)
        level = self.e.pick(0, 1)
        asked = {"ReplicaId": -1, "IsolationLevel": level, "TimeoutMs": TIMEOUT_MS}
        self.e.ask("ListOffsets", **asked, Topics=topics)

    def describe_producers(self) -> None:
        self.e.ask("DescribeProducers", Topics=self.topics("PartitionIndexes"))


class Records(Reading):
    def play(self) -> None:
        e = self.e
        self.create("a", 2)
        configs = e.pick(
            {"cleanup.policy": "compact"},
            {"message.timestamp.type": "LogAppendTime"},
            {"max.message.bytes": "2000"},
            {"min.insync.replicas": "2"},
            {"compression.type": e.pick("uncompressed", "gzip", "snappy", "lz4", "zstd")},
        )
        self.create("b", 1, configs)
        self.begin_producer()
        steps = {self.produce: 8, self.produce_in_order: 6, self.fetch: 12, self.list_offsets: 6}
        steps |= {self.epochs: 2, self.delete: 2, self.describe_producers: 1, self.sizes: 1}
        e.play(60, steps | {self.begin_producer: 1, self.touch_internal: 1})

    def has_same_sizes(self, topic: str) -> bool:
        return topic == self.e.name("a")

    def produce(self) -> None:
        e, version = self.e, self.e.version("Produce")
        topics = self.topics(
            "PartitionData", lambda _, index: {"Index": index, "Records": [batch(e, version)]}
        )
        if e.chance(0.4):
            data = topics[0]["PartitionData"][0]
            data["Records"] = _flawed(e, *data["Records"])
        if e.chance(0.15):
            # With no reply, nothing would tell which of several partitions were written.
            alone = topics[0] | {"PartitionData": topics[0]["PartitionData"][:1]}
            e.tell("Produce", version, Acks=0, TimeoutMs=TIMEOUT_MS, TopicData=[alone])
        else:
            self.write(version, topics, Acks=e.pick(-1, 1))

    def begin_producer(self) -> None:
        reply = self.e.tell("InitProducerId", TransactionalId=None)
        self.producer = {name: reply[name] for name in ("ProducerId", "ProducerEpoch")}
        self.sent: list[dict] = []

    def produce_in_order(self) -> None:
        """An idempotent producer, which at times repeats itself, skips, or changes its epoch."""
        e, version, topic = self.e, self.e.version("Produce"), self.e.name("a")
        if e.chance(0.1):
            self.producer["ProducerEpoch"] += 1
            self.sent.append(self.producer | {"Attributes": 0, "BaseSequence": 0, "Records": []})
        last = self.sent[-1] if self.sent else {"BaseSequence": 0, "Records": []}
        sequence = last["BaseSequence"] + len(last["Records"]) + e.chance(0.1)
        own = batch(e, 0) | self.producer | {"BaseSequence": sequence}
        if is_repeat := self.sent and e.chance(0.3):
            own = e.pick(*self.sent)
        data = {"Name": topic, "TopicId": self.topic_id(topic)}
        found = self.write(version, [data | {"PartitionData": [{"Index": 0, "Records": [own]}]}])
        if not is_repeat and found.get((topic, 0)) == "NONE":
            self.sent.append(own)

    def epochs(self) -> None:
        def partition(_topic: str, index: int) -> dict:
            return {"Partition": index, "LeaderEpoch": self.e.pick(0, 0, 1, -1)}

        self.e.ask("OffsetForLeaderEpoch", Topics=self.topics("Partitions", partition))

    def delete(self) -> None:
        def partition(topic: str, index: int) -> dict:
            return {
                "PartitionIndex": index,
                "Offset": self.e.pick(-1, 1, self.offset(topic, index)),
            }

        topics = self.topics("Partitions", partition)
        self.e.ask("DeleteRecords", Topics=topics, TimeoutMs=TIMEOUT_MS)

    def sizes(self) -> None:
        """Of the topic that is never recompressed."""
        self.e.tell("DescribeLogDirs", Topics=[{"Topic": self.e.name("a"), "Partitions": [0, 1]}])

    def touch_internal(self) -> None:
        e, name = self.e, self.e.pick(*INTERNAL_TOPICS)
        data = {"Name": name, "PartitionData": [{"Index": 0, "Records": [batch(e, 0)]}]}
        e.tell("Produce", e.version("Produce", last=12), Acks=-1, TopicData=[data])
        doomed = {"Name": name, "Partitions": [{"PartitionIndex": 0, "Offset": 0}]}
        e.tell("DeleteRecords", Topics=[doomed], TimeoutMs=TIMEOUT_MS)
