"""Two transactional producers write, commit offsets, end, and fence their former selves."""

from dataclasses import dataclass, field

from .. import batches
from .offsets import fetch_offsets, offsets
from .records import Reading, batch

TIMEOUT_MS = 800_000
STATES = ["Empty", "Ongoing", "CompleteCommit", "CompleteAbort", "Dead", "ongoing"]


@dataclass
class Producer:
    name: str
    # Its ProducerId and ProducerEpoch over time.
    history: list[dict] = field(default_factory=list)
    sequences: dict[int, int] = field(default_factory=dict)

    @property
    def group(self) -> str:
        """Its own, since Kafka waits for a pending offset that another's has overtaken."""
        return f"{self.name}-group"

    def follow(self, reply: dict) -> None:
        if reply["ErrorCode"] == "NONE" and "ProducerId" in reply:
            self.history.append({name: reply[name] for name in ("ProducerId", "ProducerEpoch")})
            self.sequences.clear()


class OldTransactions(Reading):
    """The protocol before KIP-890, in which a producer adds each partition itself."""

    is_new = False

    def play(self) -> None:
        e = self.e
        self.create("a", 2)
        self.create("b", 1)
        self.producers = [Producer(e.name("x")), Producer(e.name("y"))]
        for producer in self.producers:
            asked = {"TransactionalId": producer.name, "TransactionTimeoutMs": TIMEOUT_MS}
            producer.follow(e.tell("InitProducerId", **asked))
        steps = {self.produce: 10, self.commit_offsets: 4, self.end: 6, self.begin: 2, self.add: 2}
        steps |= {self.fetch: 3, self.list_offsets: 1, self.describe_producers: 2, self.mark: 1}
        e.play(55, steps | {self.describe: 3, self.list_all: 2, self.fetch_offsets: 2})

    def version(self, api: str, first_new: int) -> int:
        bounds = (first_new,) if self.is_new else (0, first_new - 1)
        return self.e.version(api, *bounds)

    def someone(self) -> tuple[Producer, dict]:
        """Mostly as it is now, and at times as a zombie."""
        producer = self.e.pick(*self.producers)
        state = self.e.pick(*producer.history[-3:]) if self.e.chance(0.1) else producer.history[-1]
        return producer, {"TransactionalId": producer.name, **state}

    def begin(self) -> None:
        e, (producer, identity) = self.e, self.someone()
        identity = e.pick(identity, {"TransactionalId": producer.name})
        timeout_ms = e.pick(TIMEOUT_MS, TIMEOUT_MS, TIMEOUT_MS + 1, 0, 2 * TIMEOUT_MS)
        producer.follow(e.ask("InitProducerId", **identity, TransactionTimeoutMs=timeout_ms))

    def add(self, identity: dict | None = None, topics: list[dict] | None = None) -> None:
        is_check = identity is None and self.e.chance(0.5)
        own = (identity or self.someone()[1]) | {"Topics": topics or self.topics("Partitions")}
        self.e.ask(
            "AddPartitionsToTxn",
            **{f"V3AndBelow{name}": value for name, value in own.items()},
            Transactions=[own | {"VerifyOnly": is_check}],
        )

    def produce(self) -> None:
        e, (producer, identity) = self.e, self.someone()
        topic, index, version = e.name("a"), e.pick(0, 1), self.version("Produce", 12)
        if not self.is_new and e.chance(0.9):
            self.add(identity, [{"Name": topic, "Partitions": [index]}])
        sequence = producer.sequences.get(index, 0)
        # The new protocol has a rule of its own for a first batch, and those are few.
        skips = e.chance(0.25 if self.is_new and sequence == 0 else 0.05)
        own = batch(e, version) | {"BaseSequence": sequence + skips}
        own |= {name: identity[name] for name in ("ProducerId", "ProducerEpoch")}
        own["Attributes"] |= batches.TRANSACTIONAL * e.chance(0.95)
        data = {"Name": topic, "TopicId": self.topic_id(topic)}
        data["PartitionData"] = [{"Index": index, "Records": [own]}]
        error = self.write(version, [data], TransactionalId=producer.name).get((topic, index))
        if error == "NONE":
            producer.sequences[index] = own["BaseSequence"] + len(own["Records"])

    def commit_offsets(self) -> None:
        e, (producer, identity) = self.e, self.someone()
        if not self.is_new and e.chance(0.9):
            e.ask("AddOffsetsToTxn", **identity, GroupId=producer.group)
        version = self.version("TxnOffsetCommit", 5)
        e.ask("TxnOffsetCommit", version, **identity, GroupId=producer.group, Topics=offsets(self))

    def fetch_offsets(self) -> None:
        fetch_offsets(self, self.e.pick(*self.producers).group)

    def end(self) -> None:
        producer, identity = self.someone()
        version, commits = self.version("EndTxn", 5), self.e.chance(0.6)
        producer.follow(self.e.ask("EndTxn", version, **identity, Committed=commits))

    def mark(self) -> None:
        """An operator aborts."""
        marker = self.someone()[1] | {"Topics": self.topics("PartitionIndexes")}
        self.e.tell("WriteTxnMarkers", Markers=[marker | {"CoordinatorEpoch": self.e.pick(0, -1)}])

    def describe(self) -> None:
        names = [it.name for it in self.producers] + [self.e.name("none")]
        self.e.ask("DescribeTransactions", TransactionalIds=self.e.some(names))

    def list_all(self) -> None:
        e = self.e
        e.ask(
            "ListTransactions",
            StateFilters=e.pick([], e.some(STATES)),
            ProducerIdFilters=e.pick([], [], [self.someone()[1]["ProducerId"]]),
            DurationFilter=e.pick(-1, -1, TIMEOUT_MS),
            TransactionalIdPattern=e.pick(None, None, ".*x", "x", "("),
        )


class NewTransactions(OldTransactions):
    is_new = True
