"""Topics are made, grown, listed, moved and deleted."""

from ..servers import INTERNAL_TOPICS, NODE_ID
from .scene import TIMEOUT_MS, Scene


class Topics(Scene):
    def play(self) -> None:
        self.create("a", 3)
        steps = {
            self.create_topics: 4,
            self.delete: 3,
            self.grow: 3,
            self.metadata: 9,
            self.page: 3,
        }
        self.e.play(50, steps)

    def names(self) -> list[str]:
        return [self.e.name(it) for it in self.e.some(["a", "b", "c", "d.e", "d_e"], 2)]

    def create_topics(self) -> None:
        e, topics = self.e, []
        # Which of two names that collide is refused depends on the order of a hash table.
        for name in {it.replace("_", "."): it for it in self.names()}.values():
            topic = {"Name": name, "NumPartitions": e.pick(-1, 1, 3), "ReplicationFactor": -1}
            if e.chance(0.3):
                placed = [{"PartitionIndex": it, "BrokerIds": [NODE_ID]} for it in range(2)]
                topic |= {"NumPartitions": -1, "Assignments": placed}
            if e.chance(0.3):
                topic["Configs"] = [{"Name": "cleanup.policy", "Value": "compact"}]
            topics.append(topic)
        e.ask("CreateTopics", Topics=topics, TimeoutMs=TIMEOUT_MS, ValidateOnly=e.chance(0.2))

    def delete(self) -> None:
        names = self.names()
        topics = [self.e.pick({"Name": it}, {"TopicId": self.topic_id(it)}) for it in names]
        self.e.ask("DeleteTopics", TopicNames=names, Topics=topics, TimeoutMs=TIMEOUT_MS)

    def grow(self) -> None:
        e, topics = self.e, []
        for name in self.topic_names():
            added = e.pick(1, 2)
            placed = e.pick(None, [{"BrokerIds": [NODE_ID]}] * added)
            total = e.topics.get(name, (0,))[0] + added
            topics.append({"Name": name, "Count": total, "Assignments": placed})
        is_trial = e.chance(0.2)
        if is_trial and e.chance(0.3):
            topics = [{"Name": e.pick(*INTERNAL_TOPICS), "Count": 3, "Assignments": None}]
            e.tell("CreatePartitions", Topics=topics, TimeoutMs=TIMEOUT_MS, ValidateOnly=True)
        else:
            e.ask("CreatePartitions", Topics=topics, TimeoutMs=TIMEOUT_MS, ValidateOnly=is_trial)

    def metadata(self) -> None:
        e, version = self.e, self.e.version("Metadata")
        names = self.topic_names() + e.pick([], [], [e.name("f")], [*INTERNAL_TOPICS])
        by_id = [{"Name": None, "TopicId": self.topic_id(it)} for it in names]
        by_name = [{"Name": it} for it in names]
        e.ask(
            "Metadata",
            version,
            Topics=e.pick(None, by_name, by_id if version >= 10 else by_name),
            AllowAutoTopicCreation=e.chance(0.3),
            IncludeClusterAuthorizedOperations=e.chance(0.5),
            IncludeTopicAuthorizedOperations=e.chance(0.5),
        )

    def page(self) -> None:
        topics = [{"Name": it} for it in self.e.pick([], self.topic_names())]
        asked = {"Topics": topics, "ResponsePartitionLimit": self.e.pick(2, 5, 2000)}
        cursor = self.e.ask("DescribeTopicPartitions", **asked).get("NextCursor")
        if cursor:
            self.e.ask("DescribeTopicPartitions", **asked, Cursor=cursor)
