"""What all scenes share."""

from ..aliases import UNKNOWN
from ..episode import Episode

TIMEOUT_MS = 50_000
# Any version may have any of these names for the same thing, and leaves out those that it lacks.
_TOPIC_FIELDS = ("Name", "Topic", "TopicName")


class Scene:
    def __init__(self, episode: Episode) -> None:
        self.e = episode

    def create(self, suffix: str, partitions: int, configs: dict | None = None) -> None:
        topic = {
            "Name": self.e.name(suffix),
            "NumPartitions": partitions,
            "ReplicationFactor": 1,
            "Configs": [{"Name": name, "Value": value} for name, value in (configs or {}).items()],
        }
        self.e.tell("CreateTopics", Topics=[topic], TimeoutMs=TIMEOUT_MS)

    def topic_names(self) -> list[str]:
        """Some that exist, and at times one that does not."""
        names = self.e.some(self.e.topics) if self.e.topics else []
        return names + [self.e.name("none")] * (not names or self.e.chance(0.1))

    def topic_id(self, name: str) -> object:
        return self.e.topics[name][1] if name in self.e.topics else UNKNOWN["topic"]

    def indexes(self, topic: str) -> list[int]:
        count = self.e.topics[topic][0] if topic in self.e.topics else 1
        return self.e.some(range(count + self.e.chance(0.1)))

    def topics(self, field: str, partition=lambda _topic, index: index) -> list[dict]:
        """Some topics, each with some of its partitions under `field`."""
        return [
            dict.fromkeys(_TOPIC_FIELDS, name)
            | {"TopicId": self.topic_id(name)}
            | {field: [partition(name, index) for index in self.indexes(name)]}
            for name in self.topic_names()
        ]
