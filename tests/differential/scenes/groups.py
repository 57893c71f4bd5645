"""Members of both protocols join, change, commit and leave, while an operator looks on."""

from .. import schema
from ..episode import Episode, Exchange
from .offsets import fetch_offsets, offsets
from .scene import Scene

# Longer than any episode.
PATIENCE_MS = 900_000
STATES = ["Stable", "Empty", "PreparingRebalance", "Reconciling", "stable", "Gone"]
LEAVING, AWAY = -1, -2


def _embedded(name: str, version: int, **fields: object) -> bytes:
    layout = schema.message(f"ConsumerProtocol{name}", version)
    return version.to_bytes(2) + schema.encode(layout, schema.complete(layout, fields))


class Member:
    def __init__(self, e: Episode, group: str, name: str) -> None:
        self.e, self.group, self.name = e, group, name
        self.instance = f"instance-{name}" if e.chance(0.3) else None
        # Each member has a topic of its own, since two assignors may split one in different ways.
        self.topic = e.name(name)
        self.id, self.epoch = "", 0
        self.assignor: str | None = None

    def commit_fields(self) -> dict:
        return {
            "MemberId": self.id,
            "GroupInstanceId": self.instance,
            "GenerationIdOrMemberEpoch": self.epoch,
        }


class ClassicMember(Member):
    def __init__(self, e: Episode, group: str, name: str) -> None:
        super().__init__(e, group, name)
        self.next = self.join
        self.waiting: Exchange | None = None
        self.members: list[dict] = []

    def step(self) -> None:
        if self.waiting is None:
            strays = [self.join, self.sync, self.beat, self.leave, self.restart]
            (self.e.pick(*strays) if self.e.chance(0.25) else self.next)()
        if self.waiting and self.waiting.reply:
            self.follow(self.waiting.request.api, self.waiting.reply)
            self.waiting = None

    def follow(self, api: str, reply: dict) -> None:
        error = reply["ErrorCode"]
        self.next = self.beat if error == "NONE" else self.join
        if api == "JoinGroup" and error in ("NONE", "MEMBER_ID_REQUIRED"):
            self.id = reply["MemberId"]
        if api == "JoinGroup" and error == "NONE":
            self.epoch, self.members, self.next = reply["GenerationId"], reply["Members"], self.sync
        if error in ("UNKNOWN_MEMBER_ID", "FENCED_INSTANCE_ID"):
            self.id = ""

    def version(self, api: str, first_static: int) -> int:
        return self.e.version(api, first_static if self.instance else 0)

    def identity(self) -> dict:
        return {
            "GroupId": self.group,
            "MemberId": self.id,
            "GroupInstanceId": self.instance,
            "GenerationId": self.epoch,
        }

    def join(self) -> None:
        rack = "elsewhere" if self.e.chance(0.2) else None
        metadata = _embedded("Subscription", 3, Topics=[self.topic], RackId=rack)
        names = ["range", "roundrobin"][: self.e.pick(1, 2, 2, 2)]
        self.waiting = self.e.start(
            "JoinGroup",
            self.version("JoinGroup", 5),
            **self.identity(),
            SessionTimeoutMs=PATIENCE_MS,
            RebalanceTimeoutMs=PATIENCE_MS,
            ProtocolType="consumer",
            Protocols=[{"Name": name, "Metadata": metadata} for name in names],
        )

    def sync(self) -> None:
        assignments = []
        for member, topic in zip(self.members, "ab", strict=False):
            assigned = [{"Topic": self.e.name(topic), "Partitions": [0]}]
            assignment = _embedded("Assignment", 3, AssignedPartitions=assigned)
            assignments.append({"MemberId": member["MemberId"], "Assignment": assignment})
        self.waiting = self.e.start(
            "SyncGroup",
            self.version("SyncGroup", 3),
            **self.identity(),
            ProtocolType="consumer",
            ProtocolName="range",
            Assignments=assignments,
        )

    def beat(self) -> None:
        self.waiting = self.e.start("Heartbeat", self.version("Heartbeat", 3), **self.identity())

    def leave(self) -> None:
        member = self.identity() | (
            {"MemberId": ""} if self.instance and self.e.chance(0.5) else {}
        )
        self.e.ask("LeaveGroup", self.version("LeaveGroup", 3), **self.identity(), Members=[member])
        self.id, self.next = "", self.join

    def restart(self) -> None:
        """Any other member would be waited for until its session ends."""
        if self.instance:
            self.id = ""
        self.join()


class ConsumerMember(Member):
    def __init__(self, e: Episode, group: str, name: str) -> None:
        super().__init__(e, group, name)
        self.owned: list[dict] = []

    def step(self) -> None:
        e, version = self.e, self.e.version("ConsumerGroupHeartbeat")
        fields = {
            "MemberEpoch": self.epoch,
            "TopicPartitions": e.pick(self.owned, self.owned, None),
        }
        if self.epoch == 0:
            self.id = f"{self.name}-{e.pick(1, 2)}" if version > 0 else ""
            fields |= {
                "TopicPartitions": [],
                "RebalanceTimeoutMs": PATIENCE_MS,
                "SubscribedTopicNames": [self.topic],
                "ServerAssignor": "other" if e.chance(0.05) else self.assignor,
                "RackId": e.pick(None, "rack"),
            }
        elif e.chance(0.15):
            rejoins = AWAY if self.instance else 0
            fields["MemberEpoch"] = e.pick(LEAVING, rejoins, max(self.epoch - 1, 1))
        elif e.chance(0.25):
            topics = [self.topic, e.name(f"{self.name}2")]
            fields["SubscribedTopicNames"] = e.pick([], e.some(topics), e.some(topics))
        identity = {"GroupId": self.group, "MemberId": self.id, "InstanceId": self.instance}
        if e.chance(0.03):
            fields["SubscribedTopicRegex"] = e.pick("", "(")
        reply = e.start("ConsumerGroupHeartbeat", version, **identity, **fields).reply
        if reply["ErrorCode"] in ("NONE", "UNKNOWN_MEMBER_ID", "FENCED_MEMBER_EPOCH"):
            self.epoch = max(reply["MemberEpoch"], 0)
        self.id = reply.get("MemberId") or self.id
        if assignment := reply.get("Assignment"):
            self.owned = assignment["TopicPartitions"]


class ClassicGroups(Scene):
    kinds = (ClassicMember, ClassicMember, ClassicMember)

    def play(self) -> None:
        e = self.e
        self.create("a", 2)
        self.create("b", 1)
        self.group = e.name("g")
        self.members = [
            kind(e, self.group, name) for kind, name in zip(self.kinds, "abc", strict=True)
        ]
        assignor = e.pick(None, "uniform", "range")
        for member in self.members:
            member.assignor = assignor
        first, second, third = (member.step for member in self.members)
        steps = {first: 12, second: 12, third: 1, self.commit: 6, self.fetch: 5, self.describe: 5}
        steps |= {self.list_all: 2, self.delete: 1, self.delete_offsets: 1, self.change_topics: 1}
        e.play(75, steps | {self.evict: 3})

    def groups(self) -> list[str]:
        return [self.group] + [self.e.name("none")] * self.e.chance(0.3)

    def commit(self) -> None:
        e = self.e
        who = e.pick(*(it.commit_fields() for it in self.members[:2]), {})
        version = 9 if ConsumerMember in self.kinds and e.chance(0.8) else None
        e.ask("OffsetCommit", version, GroupId=self.group, **who, Topics=offsets(self))

    def fetch(self) -> None:
        member = self.e.pick(*self.members)
        who = self.e.pick({}, {"MemberId": member.id, "MemberEpoch": member.epoch})
        fetch_offsets(self, self.group, **who)

    def describe(self) -> None:
        apis = ["DescribeGroups", "ConsumerGroupDescribe"]
        api = self.e.pick(*apis, *[apis[ConsumerMember in self.kinds]] * 3)
        groups, is_nosy = self.groups(), self.e.chance(0.5)
        self.e.ask(api, Groups=groups, GroupIds=groups, IncludeAuthorizedOperations=is_nosy)

    def list_all(self) -> None:
        e = self.e
        kinds = e.pick([], e.some(["classic", "Consumer", "share", "other"]))
        e.ask("ListGroups", StatesFilter=e.pick([], e.some(STATES)), TypesFilter=kinds)

    def evict(self) -> None:
        """Removes the members that have forgotten their ids, for which the rest would wait."""
        lost = [it for it in self.e.member_ids() if it not in {it.id for it in self.members}]
        members = [{"MemberId": it} for it in lost[-3:]]
        self.e.tell(
            "LeaveGroup", self.e.version("LeaveGroup", 3), GroupId=self.group, Members=members
        )

    def delete(self) -> None:
        self.e.ask("DeleteGroups", GroupsNames=self.groups())

    def delete_offsets(self) -> None:
        topics = self.topics("Partitions", lambda _, index: {"PartitionIndex": index})
        self.e.ask("OffsetDelete", GroupId=self.group, Topics=topics)

    def change_topics(self) -> None:
        suffix = self.e.pick("a", "a2", "b2")
        if self.e.name(suffix) in self.e.topics:
            self.e.tell("DeleteTopics", 5, TopicNames=[self.e.name(suffix)], TimeoutMs=PATIENCE_MS)
        else:
            self.create(suffix, 2)


class ConsumerGroups(ClassicGroups):
    kinds = (ConsumerMember, ConsumerMember, ConsumerMember)


class MixedGroups(ClassicGroups):
    kinds = (ClassicMember, ConsumerMember, ClassicMember)
