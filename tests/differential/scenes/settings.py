"""The settings of topics, groups and brokers are changed and read back."""

from ..servers import NODE_ID
from .scene import Scene

TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP = 2, 4, 8, 16, 32
SET, DELETE, APPEND, SUBTRACT = range(4)

# Good values, and then some that are not.
VALUES = {
    TOPIC: {
        "cleanup.policy": ["compact", "delete", "compact,delete", " delete ", "", "burn"],
        "compression.type": ["zstd", "producer", "uncompressed", "ZSTD", "none"],
        "compression.gzip.level": ["1", "-1", "9", "0", "10"],
        "max.message.bytes": ["0", "5000", "+7", "-1", "2147483648"],
        "message.timestamp.type": ["LogAppendTime", "CreateTime", "createtime"],
        "min.cleanable.dirty.ratio": ["0.25", "1", "1e-1", "1.5", "half"],
        "min.compaction.lag.ms": ["0", "1000", "-1"],
        "max.compaction.lag.ms": ["500", "2000", "0"],
        "min.insync.replicas": ["1", "3", "0"],
        "retention.ms": ["-1", "86400000", "-2", "1.5"],
        "retention.bytes": ["-1", "1000000", "-5"],
        "segment.bytes": ["1048576", "2000000", "1024"],
        "unclean.leader.election.enable": ["true", "FALSE", "yes"],
        "leader.replication.throttled.replicas": ["0:7", "*", "0:7,1:7", "", "7"],
    },
    BROKER: {
        "log.retention.ms": ["-1", "86400000", "soon"],
        "message.max.bytes": ["2000000", "-1"],
        "compression.type": ["lz4", "producer", "xz"],
        "log.cleanup.policy": ["compact", "delete", "burn"],
        "log.message.timestamp.type": ["LogAppendTime", "Now"],
        "auto.create.topics.enable": ["true"],
    },
    GROUP: {
        "consumer.session.timeout.ms": ["50000", "60000", "1000", "long"],
        "consumer.heartbeat.interval.ms": ["6000", "15000", "15001"],
    },
}


class Settings(Scene):
    def play(self) -> None:
        self.create("a", 1)
        self.create("b", 1, {"retention.ms": "1000000000"})
        self.e.play(50, {self.change: 5, self.replace: 2, self.describe: 6, self.list_resources: 1})

    def resources(self) -> list[dict]:
        named = [(TOPIC, name) for name in self.topic_names()]
        named += [(BROKER, ""), (BROKER, str(NODE_ID)), (GROUP, self.e.name("g"))]
        return [
            {"ResourceType": kind, "ResourceName": name} for kind, name in self.e.some(named, 2)
        ]

    def edits(self, resource: dict) -> dict:
        e, values, configs = self.e, VALUES[resource["ResourceType"]], []
        for name in e.some(values, 2):
            is_list = name.endswith(("policy", "replicas")) or e.chance(0.05)
            operation = e.pick(SET, SET, SET, DELETE, *[APPEND, SUBTRACT] * is_list)
            value = e.pick(values[name][0], *values[name])
            configs.append({"Name": name, "ConfigOperation": operation, "Value": value})
        return resource | {"Configs": configs}

    def change(self, api: str = "IncrementalAlterConfigs") -> None:
        resources = [self.edits(it) for it in self.resources()]
        self.e.ask(api, Resources=resources, ValidateOnly=self.e.chance(0.2))

    def replace(self) -> None:
        self.change("AlterConfigs")

    def describe(self) -> None:
        e, resources = self.e, self.resources()
        for it in resources:
            it["ConfigurationKeys"] = e.pick(None, list(VALUES[it["ResourceType"]]))
        if e.chance(0.1):
            kind = e.pick(BROKER_LOGGER, CLIENT_METRICS)
            resources.append({"ResourceType": kind, "ResourceName": str(NODE_ID)})
        e.ask(
            "DescribeConfigs",
            Resources=resources,
            IncludeSynonyms=e.chance(0.5),
            IncludeDocumentation=e.chance(0.1),
        )

    def list_resources(self) -> None:
        kinds = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP]
        self.e.ask("ListConfigResources", ResourceTypes=self.e.pick([], self.e.some(kinds)))
