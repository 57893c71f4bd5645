"""On one node: timeouts, fencing, `kafka-transactions`, and the records of the coordinator."""

import json
from contextlib import closing
from itertools import groupby

import pytest
from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException, TopicPartition

from tests.harness.broker import running_broker
from tests.harness.process import TIMEOUT_S
from tests.harness.records import now_ms
from tests.harness.tools import run_tool
from tests.harness.transactions import (
    consumer,
    create_topics,
    is_stable,
    producer,
    read,
    start_copier,
    write,
)
from tests.harness.waiting import wait_until
from tests.harness.wire import Connection
from tests.harness.workers import working_crew

pytestmark = pytest.mark.concurrent

STATE_TOPIC = "__transaction_state"
SETTINGS = {
    "transaction.state.log.num.partitions": "1",
    "offsets.topic.num.partitions": "1",
    "group.min.session.timeout.ms": "1000",
}
LONG_MS = 600_000


@pytest.fixture(scope="module")
def broker():
    with running_broker(SETTINGS) as broker:
        yield broker


def begin(broker, name, timeout_ms=LONG_MS):
    """A producer in a transaction. Its id is also the name of a new topic."""
    create_topics(broker.address, name)
    client = producer(
        broker.address, name, transactional_id=name, transaction_timeout_ms=timeout_ms
    )
    client.begin_transaction()
    return client


def values(broker, topic, *, committed=True):
    return [entry.value for entry in read(broker.address, topic, committed=committed)[0]]


def await_values(broker, topic, wanted):
    """A transaction's markers may follow the reply that ends it."""
    wait_until(lambda: is_stable(broker.address, topic, 1), f"the transaction in {topic} to end")
    assert values(broker, topic) == wanted


def refusal(call, *arguments, **options):
    with pytest.raises(KafkaException) as caught:
        call(*arguments, **options)
    return caught.value.args[0]


def tool(broker, *arguments):
    """The rows that `kafka-transactions` prints, each by the headings."""
    lines = run_tool(broker, "TransactionsCommand", *arguments).splitlines()
    table = [[cell.strip() for cell in line.split("\t")] for line in lines]
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def cells(row, *headings):
    return [row[heading] for heading in headings]


def test_the_tool_lists_and_describes(broker):
    start_ms = now_ms()
    client = begin(broker, "shown")
    write(client, "shown", "committed")
    client.commit_transaction(TIMEOUT_S)
    client.begin_transaction()
    first_offset = write(client, "shown", "open")
    write(client, "shown", "open too")
    times = range(start_ms, now_ms() + 1)
    producer(broker.address, transactional_id="shown-idle")
    producer(broker.address, transactional_id="not-shown")

    listed = tool(broker, "list", "--transactional-id-pattern", "shown.*")
    assert sorted(
        cells(r, "TransactionalId", "Coordinator", "TransactionState") for r in listed
    ) == [
        ["shown", "1", "Ongoing"],
        ["shown-idle", "1", "Empty"],
    ]
    [described] = tool(broker, "describe", "--transactional-id", "shown")
    assert cells(
        described, "CoordinatorId", "TransactionState", "TransactionTimeoutMs", "TopicPartitions"
    ) == ["1", "Ongoing", str(LONG_MS), "shown-0"]
    assert int(described["CurrentTransactionStartTimeMs"]) in times
    assert ["shown", described["ProducerId"]] in [
        cells(row, "TransactionalId", "ProducerId") for row in listed
    ]

    [writer] = tool(broker, "describe-producers", "--topic", "shown", "--partition", 0)
    identity = ("ProducerId", "ProducerEpoch")
    assert cells(writer, *identity) == cells(described, *identity)
    assert cells(writer, "LastSequence", "CurrentTransactionStartOffset") == [
        "2",
        str(first_offset),
    ]
    assert int(writer["LastTimestamp"]) in times
    assert int(writer["LatestCoordinatorEpoch"]) >= 0


def test_the_tool_finds_and_aborts_a_hanging_transaction(broker):
    """A coordinator whose topic is deleted forgets a transaction, which then never ends."""
    with running_broker(SETTINGS) as broker:
        client = begin(broker, "hanging")
        plain = producer(broker.address, "hanging")
        write(plain, "hanging", "before")
        first_offset = write(client, "hanging", "forgotten")
        write(plain, "hanging", "after")
        with closing(Connection(broker.address)) as connection:
            connection.delete_topic(STATE_TOPIC)
        del client, plain
        broker.stop()
        broker.start()
        healthy = begin(broker, "healthy")
        write(healthy, "healthy", "open")
        assert values(broker, "hanging") == ["before"]

        [found] = tool(broker, "find-hanging", "--broker-id", 1, "--max-transaction-timeout", 0)
        assert cells(found, "Topic", "Partition", "StartOffset") == [
            "hanging",
            "0",
            str(first_offset),
        ]
        tool(
            broker, "abort", "--topic", "hanging", "--partition", 0, "--start-offset", first_offset
        )
        assert values(broker, "hanging") == ["before", "after"]


def test_the_formatter_shows_both_protocols_transactions(broker):
    start_ms = now_ms()
    client = begin(broker, "recorded")
    write(client, "recorded", "aborted")
    client.abort_transaction(TIMEOUT_S)
    client.begin_transaction()
    write(client, "recorded", "committed")
    client.commit_transaction(TIMEOUT_S)
    client.begin_transaction()
    write(client, "recorded", "open")

    create_topics(broker.address, "franz-go", partitions=3)
    with working_crew() as crew:
        options = {"bootstrap": broker.address, "topic": "recorded", "id": "new", "count": 1}
        copier = start_copier(crew, "franz-go", "new", **options)
        crew.wait_until(lambda: copier.events("committed"), "a commit")
        [[_, epoch]] = copier.events("committed")
    producer(broker.address, transactional_id="new")
    times = range(start_ms, now_ms() + 1)

    flags = ["--topic", STATE_TOPIC, "--partition", 0, "--offset", 0]
    flags += ["--max-messages", len(read(broker.address, STATE_TOPIC)[0])]
    flags += ["--formatter", "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"]
    rest, states = run_tool(broker, "consumer.ConsoleConsumer", *flags).strip(), {}
    while rest:
        shown, length = json.JSONDecoder().raw_decode(rest)
        name = shown["key"]["data"]["transactionalId"]
        states.setdefault(name, []).append(shown["value"]["data"])
        rest = rest[length:].lstrip()

    old = states["recorded"]
    # A transaction that is complete has no record of that if the next one was waiting.
    statuses = [s["transactionStatus"] for s in old if "Complete" not in s["transactionStatus"]]
    assert [status for status, _ in groupby(statuses)] == [
        *("Empty", "Ongoing", "PrepareAbort"),
        *("Ongoing", "PrepareCommit", "Ongoing"),
    ]
    assert len({(state["producerId"], state["producerEpoch"]) for state in old}) == 1
    for state in old:
        assert state["transactionTimeoutMs"] == LONG_MS
        assert state["transactionLastUpdateTimestampMs"] in times
        if state["transactionStatus"] in ("Ongoing", "PrepareCommit", "PrepareAbort"):
            assert state["transactionPartitions"] == [{"topic": "recorded", "partitionIds": [0]}]
            assert state["transactionStartTimestampMs"] in times
        else:
            assert not state["transactionPartitions"]

    [decided] = (s for s in states["new"] if s["transactionStatus"] == "PrepareCommit")
    assert decided["producerEpoch"] == int(epoch) + 1
    partitions = {p["topic"]: p["partitionIds"] for p in decided["transactionPartitions"]}
    # The record that it copied followed an aborted one and its marker.
    assert partitions == {"franz-go": [2], "__consumer_offsets": [0]}


def test_an_open_transaction_holds_back_what_follows_it(broker):
    client = begin(broker, "open")
    plain = producer(broker.address, "open")
    write(plain, "open", "before")
    first_offset = write(client, "open", "inside")
    write(plain, "open", "after")
    assert values(broker, "open") == ["before"]
    assert values(broker, "open", committed=False) == ["before", "inside", "after"]
    with consumer(broker.address) as reader:
        assert reader.get_watermark_offsets(TopicPartition("open", 0)) == (0, first_offset)
    client.commit_transaction(TIMEOUT_S)
    await_values(broker, "open", ["before", "inside", "after"])


def test_a_timeout_aborts_records_and_offsets(broker):
    plain = producer(broker.address)
    client = begin(broker, "late", timeout_ms=5000)
    with consumer(broker.address, group="late") as reader:
        write(client, "late", "abandoned")
        offsets = [TopicPartition("late", 0, 1)]
        client.send_offsets_to_transaction(offsets, reader.consumer_group_metadata(), TIMEOUT_S)
        write(plain, "late", "after")
        await_values(broker, "late", ["after"])
        assert [p.offset for p in reader.committed(offsets, TIMEOUT_S)] == [OFFSET_INVALID]
    assert refusal(client.commit_transaction, TIMEOUT_S).code() == KafkaError._FENCED
    assert values(broker, "late", committed=False) == ["abandoned", "after"]
    assert values(broker, "late") == ["after"]


def test_a_timeout_above_the_brokers_limit_is_refused(broker):
    error = refusal(begin, broker, "patient", timeout_ms=900_001)
    assert error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT


def test_offsets_of_a_member_that_has_left_are_refused(broker):
    client = begin(broker, "left")
    write(client, "left", "copied twice")
    with consumer(broker.address, group="left") as member:
        member.subscribe(["left"])
        wait_until(lambda: (member.poll(0), member.assignment())[1], "an assignment")
        membership = member.consumer_group_metadata()
    offsets = [TopicPartition("left", 0, 1)]
    error = refusal(client.send_offsets_to_transaction, offsets, membership, TIMEOUT_S)
    assert (error.code(), error.txn_requires_abort()) == (KafkaError.UNKNOWN_MEMBER_ID, True)
    client.abort_transaction(TIMEOUT_S)
    await_values(broker, "left", [])
