"""The differences that are meant. docs/compatibility.md has a row for each, with its reason."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import schema
from .comparison import ABSENT, Difference, errors, has_repeat
from .connection import Request
from .servers import INTERNAL_TOPICS


@dataclass(frozen=True)
class Rule:
    """Each text is a pattern for the whole of its part of a difference."""

    api: str
    path: str
    kafka: str = ".*"
    dhara: str = ".*"
    when: Callable[[Difference], object] = lambda _: True
    # The brokers go on in different states, though both may have granted the request.
    parts: bool = False
    case: str = ""

    def covers(self, it: Difference) -> bool:
        parts = zip(
            (self.api, self.path, self.kafka, self.dhara),
            (it.request.api, it.path, it.kafka, it.dhara),
            strict=True,
        )
        is_like = all(re.fullmatch(pattern, str(part), re.S) for pattern, part in parts)
        return is_like and bool(self.when(it))


def _case(case: str, *rules: Rule) -> list[Rule]:
    return [replace(rule, case=case) for rule in rules]


def explain(difference: Difference) -> Rule | None:
    return next((rule for rule in RULES if rule.covers(difference)), None)


def breaks_kafka(request: Request, is_restricted: bool) -> bool:
    """Kafka never answers these, or corrupts its own state over them. So they are not sent."""
    match request.api:
        case "Produce":
            return None in _values(request, "Records")
        case "AlterConfigs" | "AlterClientQuotas" | "JoinGroup":
            return has_repeat(request.body)
        case "AddPartitionsToTxn":
            return request.body.get("Transactions") == []
        case "DescribeUserScramCredentials":
            return is_restricted and request.body["Users"] is None
    return False


def lasting_causes(request: Request, is_restricted: bool) -> set[str]:
    """What about a request may make for a difference in later replies too."""
    limits = _values(request, "PartitionMaxBytes", "MaxBytes")
    holds = {
        "DeleteRecords": request.api == "DeleteRecords",
        "a user with few rights": is_restricted,
        "a small limit": any(limit < 1 << 20 for limit in limits),
    }
    return {cause for cause, is_so in holds.items() if is_so}


def _after(cause: str) -> Callable[[Difference], bool]:
    return lambda it: cause in it.replies[0].get("Past", ())


def _values(request: Request, *names: str) -> list:
    """Those of the fields that have these names, at any depth."""
    places = schema.places(request.layout, request.body)
    return [holder[field.name] for field, holder in places if field.name in names]


def _named(*names: str) -> Callable[[Difference], bool]:
    return lambda it: it.at.get("Name") in names


def _sent(field: str, is_so: Callable[[object], object]) -> Callable[[Difference], bool]:
    return lambda it: any(map(is_so, _values(it.request, field)))


def _batch(is_so: Callable[[dict], object]) -> Callable[[Difference], bool]:
    return _sent("Records", lambda batches: any(map(is_so, batches)))


def _of(*resource_types: int) -> Callable[[Difference], bool]:
    return lambda it: it.at.get("ResourceType") in resource_types


def _repeats(it: Difference) -> bool:
    return has_repeat(it.request.body)


def _is_bare_topic(it: Difference) -> bool:
    listed = it.dhara if it.kafka == ABSENT else it.kafka
    return ABSENT in (it.kafka, it.dhara) and [] in listed.values() and len(listed) == 2


def _has_unknown_acl_number(it: Difference) -> bool:
    most = {"ResourceType": 7, "ResourcePatternType": 4, "PatternType": 4, "Operation": 15}
    return any(
        not 0 < number <= top
        for name, top in (most | {"PermissionType": 3}).items()
        for number in _values(it.request, name, f"{name}Filter")
    )


def _subtracts_nonsense(it: Difference) -> bool:
    edits = [edit for edits in _values(it.request, "Configs") for edit in edits]
    sound = r"(compact|delete|[ ,]|\*|\d+:\d+)*"
    return any(
        it["ConfigOperation"] == 3 and not re.fullmatch(sound, it["Value"] or "") for it in edits
    )


def _has_odd_credential(it: Difference) -> bool:
    lengths = {1: 32, 2: 64}
    return any(
        not new["Salt"] or len(new["SaltedPassword"]) != lengths.get(new["Mechanism"])
        for new in it.request.body["Upsertions"]
    )


def _is_lower_epoch(it: Difference) -> bool:
    return it.kafka > it.dhara > 0 and not it.replies[0].get("Leader")


def _joins_with_higher_epoch(it: Difference) -> bool:
    return it.request.body["MemberEpoch"] == 0 < it.kafka < it.dhara


def _is_brief_join(it: Difference) -> bool:
    names = ("MemberEpoch", "RebalanceTimeoutMs", "TopicPartitions")
    return [it.request.body[name] for name in names] == [0, -1, None]


def _has_negative_size(it: Difference) -> bool:
    return min(_values(it.request, "MaxBytes", "PartitionMaxBytes")) < 0


def _is_preparing(it: Difference) -> bool:
    return it.replies[0]["GroupState"] == "PreparingRebalance"


def _is_denied(it: Difference) -> bool:
    return it.replies[0]["ErrorCode"] == "CLUSTER_AUTHORIZATION_FAILED"


def _is_denied_by_id(it: Difference) -> bool:
    listed = it.dhara if it.kafka == ABSENT else it.kafka
    is_denied = listed["ErrorCode"] == "TOPIC_AUTHORIZATION_FAILED"
    return is_denied and listed.get("TopicId", schema.NIL) != schema.NIL


def _is_stored_already(it: Difference) -> bool:
    return it.holders[1]["BaseOffset"] < it.replies[0]["EndOffset"]


def _has_one_time(it: Difference) -> bool:
    """Whether Kafka has given every record of some batch of several this one's time."""
    partitions = (p for topic in it.replies[0]["Responses"] for p in topic["Partitions"])
    batches = (batch["Records"] for p in partitions for batch in p["Records"] or [])
    return any(len(b) > 1 and {r["Timestamp"] for r in b} == {it.kafka} for b in batches)


def _is_past_small_limit(it: Difference) -> bool:
    return _after("a small limit")(it) and it.at["Place"] > 0


def _shares_topic(it: Difference) -> bool:
    return bool(it.replies[0].get("SharesTopic"))


def _is_refused_by_dhara(it: Difference) -> bool:
    return errors(it.replies[1]) != {"NONE"}


def _has_unreadable_batch(it: Difference) -> bool:
    return _is_refused_by_dhara(it) and _batch(lambda batch: {"Cut", "Magic"} & batch.keys())(it)


def _is_from_earlier_epoch(it: Difference) -> bool:
    sent = it.request.body
    return (
        sent["TopicPartitions"] is not None and sent["MemberEpoch"] < it.replies[1]["MemberEpoch"]
    )


def _is_from_holder(it: Difference) -> bool:
    return it.replies[0]["Holder"] == it.request.body["MemberId"]


def _has_unused_id(it: Difference) -> bool:
    return bool(it.replies[0]["UnusedIds"])


def _names_unused_id(it: Difference) -> bool:
    return _sent("MemberId", it.replies[0]["UnusedIds"].__contains__)(it)


def _is_other_default(it: Difference) -> bool:
    return _named(*_OTHER_DEFAULTS)(it) and it.holders[0].get("ConfigSource") != _SET_ON_TOPIC


def _has_other_leader(it: Difference) -> bool:
    return it.replies[0]["Leader"] != it.replies[1]["Leader"]


_GONE = re.escape(ABSENT)
_ERROR = r"(.*\.)?(Partition)?ErrorCode"
_PRODUCED, _FETCHED = "Responses.PartitionResponses", "Responses.Partitions"
_SETTING = r"(Topics|Results)\.Configs.*"
_TOPIC, _BROKER, _LOGGER, _METRICS, _GROUP = 2, 4, 8, 16, 32
_SET_ON_TOPIC = 1
_GREATEST_TIME = -3

_OTHER_DEFAULTS = (
    *("segment.bytes", "log.segment.bytes", "offsets.topic.segment.bytes"),
    *("transaction.state.log.segment.bytes", "replica.lag.time.max.ms"),
    *("broker.session.timeout.ms", "group.initial.rebalance.delay.ms"),
    *("socket.receive.buffer.bytes", "socket.send.buffer.bytes", "ssl.client.auth"),
    *("sasl.enabled.mechanisms", "sasl.server.max.receive.size"),
)
_OTHER_TRAITS = (
    *("auto.leader.rebalance.enable", "ssl.endpoint.identification.algorithm", "super.users"),
    *("offsets.retention.check.interval.ms", "offsets.topic.replication.factor"),
    *("transaction.state.log.replication.factor", "advertised.listeners", "broker.id", "node.id"),
    *(f"sasl.oauthbearer.{it}" for it in ("expected.audience", "expected.issuer")),
    "sasl.oauthbearer.jwks.endpoint.url",
)
_WITH_COARSER_NAMES = ("flush.ms", "retention.ms", "segment.jitter.ms", "segment.ms")
# Only Kafka is given these, to make it keep step.
_FOR_THE_TEST = (
    *("log.cleaner.dedupe.buffer.size", "consumer.assignment.interval.ms"),
    "consumer.assignor.offload.enable",
)

# The episode sends such a request to Kafka again, as a client would.
STILL_ENDING = "A request while its id's last transaction is ending"

RULES = (
    # Any request.
    *_case(
        "Something that a request names twice",
        Rule("Produce|DeleteRecords", ".*Mentions", when=_repeats, parts=True),
        Rule(".*", ".*Mentions", when=_repeats),
        Rule("AlterUserScramCredentials", _ERROR, when=_repeats, parts=True),
    ),
    *_case(
        "A topic with no partitions to report",
        Rule(".*", r"(\w+\.)*(Topics|Responses|\w*Results)", when=_is_bare_topic),
    ),
    *_case(
        "A request that makes Kafka throw an exception",
        Rule(
            "Produce|Metadata|ListOffsets|DescribeTopicPartitions|JoinGroup|"
            "IncrementalAlterConfigs|CreateAcls"
            "|AlterUserScramCredentials|OffsetFetch",
            _ERROR,
            "UNKNOWN_SERVER_ERROR",
            when=_is_refused_by_dhara,
        ),
        Rule(
            "Fetch",
            "",
            ".*(UNKNOWN_SERVER_ERROR|AUTHORIZATION_FAILED).*",
            "CLOSED",
            _sent("IsolationLevel", lambda it: it not in (0, 1)),
            parts=True,
        ),
        Rule(
            "Fetch",
            "ErrorCode",
            "UNKNOWN_SERVER_ERROR",
            when=_sent("TopicId", schema.NIL.__eq__),
            parts=True,
        ),
    ),
    *_case(
        "A request with two faults",
        Rule(
            "IncrementalAlterConfigs",
            _ERROR,
            ".*AUTHORIZATION_FAILED",
            "INVALID_REQUEST",
            _sent("ConfigOperation", lambda it: it not in range(4)),
        ),
        Rule(
            "JoinGroup",
            "ErrorCode",
            "INCONSISTENT_GROUP_PROTOCOL",
            "UNKNOWN_MEMBER_ID|FENCED_INSTANCE_ID",
        ),
        Rule(
            "CreateTopics",
            _ERROR,
            "POLICY_VIOLATION",
            when=_sent("NumPartitions", lambda it: it > 10_000),
        ),
        Rule(
            "AlterUserScramCredentials",
            _ERROR,
            "DUPLICATE_RESOURCE",
            "UNACCEPTABLE_CREDENTIAL|UNSUPPORTED_SASL_MECHANISM",
        ),
        Rule("Produce", _ERROR, "INVALID_RECORD", "INVALID_REQUIRED_ACKS"),
        Rule(
            "RemoveRaftVoter",
            "ErrorCode",
            "INVALID_REQUEST",
            when=_sent("VoterId", lambda it: it < 0),
        ),
    ),
    *_case(
        "A request that is denied",
        Rule("DescribeUserScramCredentials", "Results(.Mentions)?", when=_is_denied),
        Rule("ListPartitionReassignments", "Topics", dhara=_GONE, when=_is_denied),
        Rule(
            "ElectLeaders",
            "ReplicaElectionResults",
            _GONE,
            ".*AUTHORIZATION_FAILED.*",
            lambda it: it.request.version == 0,
        ),
        Rule("DeleteTopics", "Responses", when=_is_denied_by_id),
    ),
    *_case(
        "ApiVersions",
        Rule("ApiVersions", "ApiKeys|(Supported|Finalized)Features", dhara=_GONE),
        Rule("ApiVersions", "ApiKeys.MaxVersion", when=lambda it: it.kafka > it.dhara),
        Rule("ApiVersions", "FinalizedFeaturesEpoch|SupportedFeatures.MinVersion"),
        Rule("ApiVersions", "SupportedFeatures", _GONE, when=lambda it: it.request.version == 3),
    ),
    # Records.
    *_case(
        "A fetch's size",
        Rule(
            "Fetch",
            f"{_FETCHED}.AbortedTransactions",
            "None",
            r"\[\]",
            lambda it: not it.holders[0]["Records"],
        ),
        Rule("Fetch", f"{_FETCHED}.Records", dhara=_GONE, when=_is_past_small_limit),
        # In a session, the first batch is another where the partitions take their turns otherwise.
        Rule(
            "Fetch",
            f"Responses|{_FETCHED}(.Records)?",
            when=lambda it: (
                _after("a small limit")(it) and it.request.body.get("SessionEpoch", 0) > 0
            ),
            parts=True,
        ),
    ),
    *_case(
        "A negative size in a fetch",
        Rule("Fetch", ".*", when=_has_negative_size, parts=True),
    ),
    *_case(
        "A produce with a batch that is cut short or has an unknown format",
        Rule("Produce", _ERROR, "CORRUPT_MESSAGE", when=_has_unreadable_batch),
    ),
    *_case(
        "An unknown producer that does not start at sequence 0, within 30 s of a refused one",
        Rule(
            "Produce",
            _ERROR,
            "NONE|OUT_OF_ORDER_SEQUENCE_NUMBER",
            "KAFKA_STORAGE_ERROR|NOT_LEADER_OR_FOLLOWER",
            _batch(lambda it: it.get("BaseSequence")),
        ),
    ),
    *_case(
        "A failed produce's `log_start_offset`",
        Rule(
            "Produce",
            f"{_PRODUCED}.LogStartOffset",
            dhara="-1",
            when=lambda it: it.holders[0]["ErrorCode"] != "NONE",
        ),
    ),
    *_case(
        "A retry's `log_append_time_ms`, under `CreateTime`",
        Rule("Produce", f"{_PRODUCED}.LogAppendTimeMs", r"\d+", "-1"),
    ),
    *_case(
        "A transactional write with invalid `acks`",
        Rule(
            "Produce",
            _ERROR,
            dhara="INVALID_REQUIRED_ACKS",
            when=_sent("TransactionalId", bool),
            parts=True,
        ),
    ),
    *_case(
        "A batch that claims the broker's time, under `CreateTime`",
        Rule(
            "Fetch",
            f"{_FETCHED}.Records.Records.Timestamp",
            when=lambda it: it.kafka > it.dhara and _has_one_time(it),
        ),
    ),
    *_case(
        "An uncompressed record with a wrong offset",
        Rule(
            "Fetch", f"{_FETCHED}.Records.Records.Delta", when=lambda it: it.dhara == it.at["Place"]
        ),
    ),
    *_case(
        "A fetch that gives a replica's id",
        Rule(
            "Fetch",
            _ERROR,
            "NOT_LEADER_OR_FOLLOWER|UNKNOWN_LEADER_EPOCH",
            when=_sent("ReplicaId", lambda it: it >= 0),
            parts=True,
        ),
    ),
    *_case(
        "The record with the greatest time, if DeleteRecords has passed it",
        Rule(
            "ListOffsets",
            ".*(Timestamp|Offset|LeaderEpoch)",
            when=lambda it: (
                _sent("Timestamp", _GREATEST_TIME.__eq__)(it) and _after("DeleteRecords")(it)
            ),
        ),
    ),
    *_case(
        "An internal topic's size",
        Rule("DescribeLogDirs", ".*PartitionSize", when=_named(*INTERNAL_TOPICS)),
    ),
    *_case(
        "A partition's size after DeleteRecords",
        Rule("DescribeLogDirs", ".*PartitionSize", when=lambda it: it.dhara < it.kafka),
    ),
    # Transactions.
    *_case(
        "A transaction's marker",
        Rule("Fetch", f"{_FETCHED}.Records.Records.Headers", r"\(\)", r"\(\(b.serial.*"),
    ),
    *_case(
        "The coordinator epoch of an operator's marker",
        Rule(
            "Fetch",
            f"{_FETCHED}.Records.Records.Value",
            r"b.(\\x00){6}.",
            r"b.(\\x00){2}(\\xff){4}.",
        ),
        Rule("DescribeProducers", ".*CoordinatorEpoch", "0", "-1"),
        Rule("WriteTxnMarkers", _ERROR, "TRANSACTION_COORDINATOR_FENCED", "NONE"),
    ),
    *_case(
        "A retry of a stored batch, from an epoch that has ended",
        Rule("Produce", _ERROR, "INVALID_PRODUCER_EPOCH", "NONE", _is_stored_already),
    ),
    *_case(
        "InitProducerId from an epoch that has ended, while a transaction is open",
        Rule("InitProducerId", "HasAborted", parts=True),
    ),
    *_case(
        "A commit from the epoch that an abort has just ended",
        Rule(
            "EndTxn", "ErrorCode", "INVALID_TXN_STATE", "PRODUCER_FENCED", _sent("Committed", bool)
        ),
    ),
    *_case(
        "A producer's timestamp in DescribeProducers",
        Rule("DescribeProducers", ".*LastTimestamp", dhara=r"\(now\)"),
    ),
    *_case(
        "A write to an open transaction, with an empty transactional id",
        Rule(
            "Produce|TxnOffsetCommit",
            _ERROR,
            dhara="INVALID_REQUEST",
            when=_sent("TransactionalId", lambda it: it == ""),
        ),
    ),
    # Groups.
    *_case(
        "FindCoordinator for a share group",
        Rule(
            "FindCoordinator",
            _ERROR,
            dhara="COORDINATOR_NOT_AVAILABLE",
            when=_sent("KeyType", lambda it: it == 2),
        ),
    ),
    *_case(
        "The next leader of a classic group",
        Rule("JoinGroup", "Leader|Members", when=_has_other_leader, parts=True),
    ),
    *_case(
        "An empty classic group's first rebalance",
        Rule("JoinGroup", "", "NONE", "SILENT", _has_unused_id),
    ),
    *_case(
        "A group that has only given out member ids",
        Rule("ListGroups", "Groups", _GONE, ".*'ProtocolType': ''.*"),
    ),
    *_case(
        "An assignment that its member has not confirmed",
        Rule("ConsumerGroupHeartbeat", "Assignment", "None"),
    ),
    *_case(
        "Which member gets which partition, under the new protocol",
        Rule(
            "ConsumerGroup.*",
            ".*Assignment.*|HeartbeatIntervalMs|.*GroupState|.*MemberEpoch",
            when=_shares_topic,
            parts=True,
        ),
    ),
    *_case(
        "A classic member in a group of the new protocol, when its topics change",
        Rule(
            "Heartbeat",
            "ErrorCode",
            "NONE",
            "REBALANCE_IN_PROGRESS",
            lambda it: it.replies[0]["GroupState"] == "Dead",
        ),
    ),
    *_case(
        "A protocol with an empty name",
        Rule("JoinGroup|SyncGroup", "ProtocolName", "None", ""),
    ),
    *_case(
        "OffsetFetch with an empty member id and no epoch",
        Rule(
            "OffsetFetch",
            _ERROR,
            "UNKNOWN_MEMBER_ID",
            "NONE",
            lambda it: _sent("MemberId", "".__eq__)(it) and _sent("MemberEpoch", (0).__gt__)(it),
        ),
    ),
    *_case(
        "A group that never had members, once its offsets' topics are deleted",
        Rule(
            "DeleteGroups",
            _ERROR,
            "NONE",
            "GROUP_ID_NOT_FOUND",
            lambda it: not it.at["GroupId"].endswith("-g"),
        ),
    ),
    *_case(
        "A full group",
        Rule(
            "JoinGroup",
            "|ErrorCode",
            dhara="GROUP_MAX_SIZE_REACHED",
            kafka="SILENT|MEMBER_ID_REQUIRED",
            parts=True,
        ),
        Rule(
            "JoinGroup|ConsumerGroupHeartbeat", "|ErrorCode", "GROUP_MAX_SIZE_REACHED", parts=True
        ),
    ),
    *_case(
        "OffsetDelete while a classic group rebalances",
        Rule("OffsetDelete", _ERROR, *["NONE|GROUP_SUBSCRIBED_TO_TOPIC"] * 2, _is_preparing),
    ),
    *_case(
        "OffsetDelete in a group with a subscription that cannot be read",
        Rule("OffsetDelete", "ErrorCode", "NONE", "NON_EMPTY_GROUP"),
    ),
    *_case(
        "LeaveGroup for a member id that was given out and never joined",
        Rule(
            "LeaveGroup",
            "GroupState",
            "PreparingRebalance",
            "Stable|CompletingRebalance",
            _names_unused_id,
            parts=True,
        ),
    ),
    *_case(
        "A commit all of whose metadata is too long",
        Rule("(Txn)?OffsetCommit", _ERROR, "(?!NONE).*", "OFFSET_METADATA_TOO_LARGE"),
    ),
    *_case(
        "A member of the new protocol that waits for partitions",
        Rule("ConsumerGroupHeartbeat", "HeartbeatIntervalMs", dhara="100"),
    ),
    *_case(
        "A join with neither a rebalance timeout nor a list of partitions",
        Rule("ConsumerGroupHeartbeat", "ErrorCode", "INVALID_REQUEST", when=_is_brief_join),
    ),
    *_case(
        "A static member that joins again under the same member id",
        Rule(
            "ConsumerGroupHeartbeat", "ErrorCode", "UNRELEASED_INSTANCE_ID", "NONE", _is_from_holder
        ),
    ),
    *_case(
        "A heartbeat from the epoch before, while the member is to give up partitions",
        Rule(
            "ConsumerGroupHeartbeat",
            "ErrorCode",
            "FENCED_MEMBER_EPOCH",
            "NONE",
            _is_from_earlier_epoch,
        ),
    ),
    *_case(
        "How far the epochs of the new protocol rise",
        Rule("ConsumerGroup.*|JoinGroup", ".*Epoch|GenerationId", when=_is_lower_epoch, parts=True),
        Rule("ConsumerGroupHeartbeat", "MemberEpoch", when=_joins_with_higher_epoch, parts=True),
    ),
    *_case(
        "The member id in a refused join",
        Rule(
            "JoinGroup",
            "MemberId",
            when=lambda it: it.replies[0]["ErrorCode"] not in ("NONE", "MEMBER_ID_REQUIRED"),
        ),
    ),
    *_case(
        "A member of the new protocol that joins again, and leaves out its rack or instance id",
        Rule("ConsumerGroupDescribe", "Groups.Members.RackId", dhara="None"),
        Rule("ConsumerGroupDescribe", "Groups.Members.InstanceId", dhara="None", parts=True),
    ),
    *_case(
        "A group's last member of the new protocol leaves",
        Rule(
            "LeaveGroup|ConsumerGroupHeartbeat",
            "GroupState",
            "PreparingRebalance|Stable",
            "Dead",
            parts=True,
        ),
    ),
    *_case(
        "A classic member's assignment, after a rebalance that was broken off",
        Rule(
            "DescribeGroups",
            ".*MemberAssignment",
            "b''",
            when=lambda it: not it.holders[0]["MemberMetadata"],
        ),
    ),
    # Topics and the cluster.
    *_case(
        "A nil directory id for a voter",
        Rule(
            "RemoveRaftVoter",
            "ErrorCode",
            "INVALID_REQUEST",
            "VOTER_NOT_FOUND",
            _sent("VoterDirectoryId", schema.NIL.__eq__),
        ),
    ),
    *_case(
        "Metadata that creates a topic",
        Rule(
            "Metadata",
            "Topics.ErrorCode",
            "UNKNOWN_TOPIC_OR_PARTITION",
            "NONE",
            lambda it: it.request.body.get("AllowAutoTopicCreation", True),
        ),
    ),
    *_case(
        "CreatePartitions for an internal topic",
        Rule("CreatePartitions", _ERROR, "NONE", "INVALID_REQUEST", _named(*INTERNAL_TOPICS)),
    ),
    *_case(
        "A cursor far past its topic's end",
        Rule(
            "DescribeTopicPartitions", ".*", when=_sent("PartitionIndex", lambda it: it > 1 << 30)
        ),
    ),
    *_case(
        "DescribeQuorum",
        Rule("DescribeQuorum", ".*(HighWatermark|LogEndOffset|LeaderEpoch)", dhara=r"\d+"),
        Rule("DescribeQuorum", "Nodes.Listeners", dhara=_GONE),
    ),
    # Settings.
    *_case(
        "Which settings there are",
        Rule("CreateTopics|DescribeConfigs", _SETTING, _GONE, when=_named("durability")),
        Rule("DescribeConfigs", "Results.Configs", when=_of(_BROKER, _GROUP)),
        Rule("DescribeConfigs", _SETTING, when=_named(*_FOR_THE_TEST)),
    ),
    *_case(
        "Defaults",
        Rule("CreateTopics|DescribeConfigs", _SETTING, when=_is_other_default),
    ),
    *_case(
        "A setting's synonyms, type and flags",
        Rule("DescribeConfigs", _SETTING, when=_named(*_OTHER_TRAITS)),
        Rule("DescribeConfigs", ".*Synonyms", _GONE, when=_named(*_WITH_COARSER_NAMES)),
        Rule(
            "DescribeConfigs",
            ".*Synonyms",
            dhara=_GONE,
            when=lambda it: it.at["Name"].startswith(("share.", "streams.")),
        ),
    ),
    *_case(
        "A resource of an unknown type in DescribeConfigs",
        Rule(
            "DescribeConfigs",
            _ERROR,
            "INVALID_REQUEST",
            when=_sent("ResourceType", lambda it: it not in (2, 4, 8, 16, 32)),
        ),
    ),
    *_case(
        "SUBTRACT of an item that the list could never have",
        Rule("IncrementalAlterConfigs", _ERROR, "NONE", "INVALID_CONFIG", _subtracts_nonsense),
    ),
    *_case(
        "Loggers and client metrics, as in `kafka-configs --broker-logger`",
        Rule(".*Configs", _ERROR, dhara="INVALID_REQUEST", when=_of(_LOGGER, _METRICS)),
        Rule("ListConfigResources", "ConfigResources", dhara=_GONE, when=_of(_LOGGER)),
    ),
    *_case(
        "A live broker setting with a bad value",
        Rule(".*AlterConfigs", _ERROR, "INVALID_REQUEST", "INVALID_CONFIG", _of(_BROKER)),
    ),
    *_case(
        "A live broker setting with an unknown name",
        Rule(
            ".*AlterConfigs",
            _ERROR,
            "NONE",
            "INVALID_CONFIG",
            lambda it: _of(_BROKER)(it) and _sent("Name", lambda name: "." not in name)(it),
        ),
    ),
    *_case(
        "Deleting a broker setting that is not live",
        Rule(
            "IncrementalAlterConfigs",
            _ERROR,
            "NONE",
            "INVALID_REQUEST",
            _sent("Name", "auto.create.topics.enable".__eq__),
        ),
    ),
    # Access.
    *_case(
        "SCRAM for an unknown user",
        Rule(
            "SaslAuthenticate",
            "ErrorCode",
            "SASL_AUTHENTICATION_FAILED",
            "NONE",
            _sent("AuthBytes", lambda it: b"none,r=" in it),
        ),
    ),
    *_case(
        "A second handshake during a login",
        Rule("SaslHandshake", "", "ILLEGAL_SASL_STATE", "CLOSED"),
    ),
    *_case(
        "Both of a user's hashes in one request",
        Rule("AlterUserScramCredentials", _ERROR, "DUPLICATE_RESOURCE", "NONE|RESOURCE_NOT_FOUND"),
    ),
    *_case(
        "An empty salt, or a salted password of the wrong length",
        Rule(
            "AlterUserScramCredentials",
            _ERROR,
            "NONE",
            "UNACCEPTABLE_CREDENTIAL",
            _has_odd_credential,
        ),
    ),
    *_case(
        "An ACL or a filter with an unknown number",
        Rule(
            ".*Acls",
            f"|{_ERROR}",
            dhara="INVALID_REQUEST|CLUSTER_AUTHORIZATION_FAILED",
            when=_has_unknown_acl_number,
        ),
    ),
    *_case(
        "An ACL that several filters of a DeleteAcls pick",
        Rule("DeleteAcls", ".*MatchingAcls", dhara=_GONE, when=lambda it: it.at["Place"] > 0),
    ),
    *_case(
        "ListConfigResources, or a name that collides with a topic's",
        Rule(
            "ListConfigResources",
            "ConfigResources",
            dhara=_GONE,
            when=lambda it: _of(_TOPIC)(it) and _after("a user with few rights")(it),
        ),
    ),
    *_case(
        "A quota on anything but bytes",
        Rule(
            "AlterClientQuotas",
            _ERROR,
            "NONE",
            "INVALID_REQUEST",
            _sent("Key", lambda key: not key.endswith("_byte_rate")),
        ),
    ),
)
