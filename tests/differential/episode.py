"""One scene's requests to both brokers, under names that no other episode uses."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random

from tests.harness.process import TIMEOUT_S

from . import known, login
from .aliases import Aliases
from .comparison import Difference, differences, errors
from .connection import CLOSED, SILENT, Connection, Request
from .mutation import mutated
from .servers import INTERNAL_TOPICS, NODE_ID, Dhara, Kafka, await_truth

_CHANGES_METADATA = {
    *("CreateTopics", "DeleteTopics", "CreatePartitions", "AlterPartitionReassignments"),
    *("AlterConfigs", "IncrementalAlterConfigs", "AlterClientQuotas"),
    *("CreateAcls", "DeleteAcls", "AlterUserScramCredentials"),
}
_ONLY_READS = re.compile("Describe|List|Find|ApiVersions|Metadata|Fetch|OffsetF|.*Describe")
_ENDS_TRANSACTIONS = {"InitProducerId", "EndTxn"}
# The state in which a group may keep each of these waiting for its other members.
_WAITS_IN = {"JoinGroup": "PreparingRebalance", "SyncGroup": "CompletingRebalance"}
# For a reply that the other broker has given, and this one may never give.
_STRAGGLER_S = 1


class PartedError(Exception):
    """The brokers' states may differ now, so there is nothing more to learn from the episode."""


@dataclass
class Tally:
    sent: Counter[tuple[str, int]] = field(default_factory=Counter)
    # By API, the requests that both granted with no error.
    granted: Counter[str] = field(default_factory=Counter)
    known: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.sent += other.sent
        self.granted += other.granted
        self.known += other.known


@dataclass
class Exchange:
    """A request to both. `reply` is Kafka's, and is empty while a group keeps it waiting."""

    request: Request
    user: str | None
    connections: tuple[Connection, ...]
    reply: dict = field(default_factory=dict)
    # It joins an empty group, which Kafka answers from a timer that is due at once.
    is_first: bool = False


class Episode:
    def __init__(self, kafka: Kafka, dhara: Dhara, number: int, seed: str, tally: Tally) -> None:
        self.kafka, self.dhara, self.tally = kafka, dhara, tally
        self.random = Random(seed)
        self.prefix = f"episode{number}-"
        # The partition count and the id of each topic that exists.
        self.topics: dict[str, tuple[int, object]] = {}
        # If there is one, half of the requests are this user's.
        self.user: str | None = None
        self.unexplained: list[Difference] = []
        self.transcript: list[str] = []
        self._names = [self.prefix + "none", self.prefix + "bad name!"]
        self._mutation_rate = self.random.choice([0.1, 0.3, 0.5])
        self._aliases = Aliases()
        self._idle: dict[str | None, tuple[Connection, Connection]] = {}
        self._opened: list[Connection] = []
        self._waiting: list[Exchange] = []
        self._leaders: dict[str, str] = {}
        self._past: set[str] = set()
        # The member ids that were given out and have not joined, each with its group.
        self._unused_ids: dict[str, str] = {}
        self._aliases.pair("cluster", kafka.cluster_id, dhara.cluster_id)
        self._aliases.pair("folder", str(kafka.folder), str(dhara.folder))
        self._aliases.pair("port", kafka.port, dhara.port)
        self._aliases.pair("port", kafka.sasl_port, dhara.sasl_port)
        self._learn_topics()

    def name(self, suffix: str) -> str:
        if (name := self.prefix + suffix) not in self._names:
            self._names.append(name)
        return name

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, most: int = 3) -> list:
        """At least one, with no repeat."""
        choices = list(choices)
        return self.random.sample(choices, self.random.randint(1, min(most, len(choices))))

    def play(self, steps: int, weights: dict[Callable[[], object], int]) -> None:
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()

    def version(self, api: str, first: int = 0, last: int = 99) -> int:
        """One of those that this seed has used least."""
        first = max(first, 3) if api == "Produce" else first
        versions = [it for it in self.dhara.served[api] if first <= it <= last]
        return min(versions, key=lambda it: (self.tally.sent[api, it], self.random.random()))

    def ask(self, api: str, version: int | None = None, /, **fields: object) -> dict:
        """Sends a request, at times after a spoilt copy of it, and gives Kafka's reply."""
        request, user = self._request(api, version, fields), self._someone()
        if self.chance(self._mutation_rate):
            self._exchange(mutated(request, self.random, self._names), user)
        return self._exchange(request, user).reply

    def start(self, api: str, version: int | None = None, /, **fields: object) -> Exchange:
        """Sends a member's request, or at times a spoilt copy. Both would make two members."""
        request = self._request(api, version, fields)
        if self.chance(self._mutation_rate / 2):
            request = mutated(request, self.random, self._names)
        return self._exchange(request, self._someone())

    def tell(self, api: str, version: int | None = None, /, **fields: object) -> dict:
        """Sends just this, as the super user."""
        return self._exchange(self._request(api, version, fields), None).reply

    def member_ids(self) -> list[str]:
        return self._aliases.given("member")

    def connect(self, *, for_login: bool) -> tuple[Connection, Connection]:
        pair = self.kafka.connect(for_login=for_login), self.dhara.connect(for_login=for_login)
        self._opened += pair
        return pair

    def judge(self, request: Request, kafkas: dict, dharas: dict) -> None:
        """Compares two replies, and ends the episode if only one broker may have changed."""
        self.tally.sent[request.api, request.version] += 1
        is_granted = errors(kafkas) == errors(dharas) == {"NONE"}
        self.tally.granted[request.api] += is_granted
        replies = self._aliases.from_kafka(kafkas), self._aliases.from_dhara(dharas)
        found = differences(request, *replies, self.prefix)
        self.transcript.append(f"Kafka: {replies[0]}")
        self.transcript += [f"Dhara: {replies[1]}"] * bool(found)
        has_parted = False
        for difference in found:
            has_parted |= _has_changed_only_one(difference)
            if rule := known.explain(difference):
                self.tally.known[rule.case] += 1
                has_parted |= rule.parts
            else:
                self.unexplained.append(difference)
                has_parted |= not _ONLY_READS.match(request.api)
        if has_parted:
            raise PartedError

    def close(self) -> None:
        """Undoes what would reach into later episodes, or slow them."""
        for connection in self._opened:
            connection.close()
        for server in (self.kafka, self.dhara):
            topics = [name for name in server.topic_ids() if name not in INTERNAL_TOPICS]
            server.own.call("DeleteTopics", 5, TopicNames=topics, TimeoutMs=60_000)
            brokers = [{"ResourceType": 4, "ResourceName": it} for it in ("", str(NODE_ID))]
            server.own.call("AlterConfigs", 2, Resources=brokers)
            anything = dict.fromkeys(("ResourceNameFilter", "PrincipalFilter", "HostFilter"))
            kinds = ("ResourceTypeFilter", "PatternTypeFilter", "Operation", "PermissionType")
            server.own.call("DeleteAcls", 3, Filters=[anything | dict.fromkeys(kinds, 1)])
            server.own.call("DeleteGroups", 2, GroupsNames=[""])
        self.kafka.await_metadata()

    def _request(self, api: str, version: int | None, fields: dict) -> Request:
        return Request.of(api, self.version(api) if version is None else version, **fields)

    def _someone(self) -> str | None:
        return self.user if self.chance(0.5) else None

    def _exchange(self, request: Request, user: str | None) -> Exchange:
        if known.breaks_kafka(request, is_restricted=user is not None):
            return Exchange(request, user, (), {"ErrorCode": SILENT})
        self.transcript.append(f"{user or 'super user'}: {request}")
        exchange = Exchange(request, user, self._idle.pop(user, None) or self._log_in(user))
        kafka, dhara = exchange.connections
        if request.api == "JoinGroup":
            exchange.is_first = self.kafka.state_of(request.body["GroupId"]) in ("Empty", "Dead")
        kafka.send(request)
        dhara.send(replace(request, body=self._aliases.for_dhara(request.body)))
        if request.api in _WAITS_IN:
            self._waiting.append(exchange)
        else:
            replies = [self._reply(request, it) for it in exchange.connections]
            self._settle(exchange, replies)
            self._add_causes(request, *replies)
            self._finish([(exchange, *replies)])
        self._collect()
        return exchange

    def _log_in(self, user: str | None) -> tuple[Connection, Connection]:
        connections = self.connect(for_login=user is not None)
        for connection in connections if user else ():
            login.log_in(connection, user)
        return connections

    def _reply(self, request: Request, connection: Connection) -> dict:
        if request.api == "Produce" and request.body["Acks"] == 0:
            # All that shows of such a write is whether the connection outlives it.
            request = Request.of("ApiVersions", 0)
            connection.send(request)
            return {"ErrorCode": connection.receive(request)["ErrorCode"]}
        return connection.receive(request)

    def _settle(self, exchange: Exchange, replies: list[dict]) -> None:
        request = exchange.request
        if request.api == "Metadata":
            listed = replies[1].get("Topics", [])
            made = {it["Name"] for it in listed if it["Partitions"]} - {*INTERNAL_TOPICS}
            if made <= self.topics.keys():
                return
            await_truth(lambda: made <= self.kafka.topic_ids().keys(), "an auto-created topic")
        if request.api in (*_CHANGES_METADATA, "Metadata"):
            self.kafka.await_metadata()
            self._learn_topics()
        elif request.api in ("LeaveGroup", "OffsetDelete", "Heartbeat", "ConsumerGroupHeartbeat"):
            # The replies do not show what has become of the group, or what they rest on.
            for reply, server in zip(replies, (self.kafka, self.dhara), strict=True):
                reply["GroupState"] = server.state_of(request.body["GroupId"])
            if replies[0]["ErrorCode"] == "UNRELEASED_INSTANCE_ID":
                holder = self.kafka.holder_of(request.body["GroupId"], request.body["InstanceId"])
                replies[0]["Holder"] = replies[1]["Holder"] = holder
        elif request.api in _ENDS_TRANSACTIONS:
            self.kafka.await_markers()
            self.dhara.await_markers()
            if replies[0]["ErrorCode"] == "CONCURRENT_TRANSACTIONS" != replies[1]["ErrorCode"]:
                self.tally.known[known.STILL_ENDING] += 1
                exchange.connections[0].send(request)
                replies[0] = exchange.connections[0].receive(request)
                if request.api == "InitProducerId" and replies[1]["ErrorCode"] != "NONE":
                    replies[0]["HasAborted"], replies[1]["HasAborted"] = True, False

    def _add_causes(self, request: Request, kafkas: dict, dharas: dict) -> None:
        """Adds what some differences are meant only with."""
        if request.api.startswith("ConsumerGroup"):
            group = self.prefix + "g"
            kafkas["SharesTopic"] = dharas["SharesTopic"] = self.kafka.shares_topic(group)
        self._past |= known.lasting_causes(request, is_restricted=self.user is not None)
        if self._past:
            kafkas["Past"] = dharas["Past"] = sorted(self._past)
        for topic in kafkas.get("Responses", []) if request.api == "Produce" else []:
            for it in topic["PartitionResponses"]:
                if it["ErrorCode"] == "INVALID_PRODUCER_EPOCH":
                    names = {id_: name for name, (_, id_) in self.topics.items()}
                    name = topic.get("Name") or names[topic["TopicId"]]
                    kafkas["EndOffset"] = dharas["EndOffset"] = self.kafka.end_of(name, it["Index"])

    def _learn_topics(self) -> None:
        dharas = self.dhara.topic_ids()
        self.topics.clear()
        topics = self.kafka.own.call("Metadata", 12, Topics=None)["Topics"]
        for topic in sorted(topics, key=lambda it: it["Name"]):
            if (name := topic["Name"]) in dharas:
                self._aliases.pair("topic", topic["TopicId"], dharas[name])
            if name not in INTERNAL_TOPICS:
                self.topics[name] = len(topic["Partitions"]), topic["TopicId"]

    def _learn_member(self, group: str, joined: dict) -> None:
        if joined["ErrorCode"] == "MEMBER_ID_REQUIRED":
            self._unused_ids[joined["MemberId"]] = group
        elif joined["ErrorCode"] == "NONE":
            self._unused_ids.pop(joined["MemberId"], None)

    def _collect(self) -> None:
        """Takes the replies of the requests that their groups no longer keep waiting."""
        groups = {it.request.body["GroupId"] for it in self._waiting}
        states = {it: [self.kafka.await_group(it), self.dhara.await_group(it)] for it in groups}
        answered = []
        for exchange in list(self._waiting):
            request, group = exchange.request, exchange.request.body["GroupId"]
            are_due = [state != _WAITS_IN[request.api] for state in states[group]]
            if request.api == "SyncGroup" and request.body["MemberId"] == self._leaders.get(group):
                are_due = [True, True]
            are_due[0] |= exchange.is_first
            if any(are_due) or any(it.has_reply() for it in exchange.connections):
                self._waiting.remove(exchange)
                self.transcript.append(f"The replies to {request}")
                replies = [
                    connection.receive(request, TIMEOUT_S if is_due else _STRAGGLER_S)
                    for connection, is_due in zip(exchange.connections, are_due, strict=True)
                ]
                if replies[0].get("Leader"):
                    self._leaders[group] = replies[0]["Leader"]
                answered.append((exchange, *replies))
        self._finish(answered)

    def _finish(self, answered: list[tuple[Exchange, dict, dict]]) -> None:
        # A leader's reply lists members that get their ids in replies of their own.
        for exchange, kafkas, dharas in answered:
            self._aliases.learn(exchange.request.api, kafkas, dharas)
            if exchange.request.api == "JoinGroup":
                self._learn_member(exchange.request.body["GroupId"], kafkas)
        # If the brokers have parted over a join, what that did to the other members says nothing.
        answered.sort(key=lambda it: it[0].request.api != "JoinGroup")
        for exchange, kafkas, dharas in answered:
            if exchange.request.api in ("JoinGroup", "LeaveGroup"):
                # Some differences are meant only while there are such.
                group = exchange.request.body["GroupId"]
                unused = [it for it, own in self._unused_ids.items() if own == group]
                kafkas["UnusedIds"] = dharas["UnusedIds"] = unused
            exchange.reply = kafkas
            if not {kafkas.get("ErrorCode"), dharas.get("ErrorCode")} & {CLOSED, SILENT}:
                self._idle[exchange.user] = exchange.connections
            self.judge(exchange.request, kafkas, dharas)


def _has_changed_only_one(difference: Difference) -> bool:
    is_one_sided = not difference.path or "NONE" in (difference.kafka, difference.dhara)
    return is_one_sided and not _ONLY_READS.match(difference.request.api)
