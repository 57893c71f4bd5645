"""An operator asks about the cluster, and tries what one node can and cannot do."""

from ..aliases import UNKNOWN
from ..servers import HOST, NODE_ID
from .scene import TIMEOUT_MS, Scene

# No mutation turns it into the node's own id. Kafka would then unregister itself.
OTHER_NODE = NODE_ID + 10


class Cluster(Scene):
    def play(self) -> None:
        self.create("a", 2)
        self.create("b", 1)
        steps = [self.versions, self.describe, self.find, self.reassign, self.elect, self.folders]
        for step in [*steps, self.quorum] * 5:
            step()

    def versions(self) -> None:
        self.e.ask("ApiVersions", ClientSoftwareName="tests", ClientSoftwareVersion="1.0")

    def describe(self) -> None:
        self.e.ask(
            "DescribeCluster",
            IncludeClusterAuthorizedOperations=self.e.chance(0.5),
            IncludeFencedBrokers=self.e.chance(0.5),
        )

    def find(self) -> None:
        for key_type in (0, 1):
            keys = [self.e.name(it) for it in self.e.some("gx")]
            self.e.ask("FindCoordinator", KeyType=key_type, Key=keys[0], CoordinatorKeys=keys)

    def reassign(self) -> None:
        def move(_topic: str, index: int) -> dict:
            replicas = self.e.pick([NODE_ID], [NODE_ID], None, [NODE_ID, OTHER_NODE])
            return {"PartitionIndex": index, "Replicas": replicas}

        moves = self.topics("Partitions", move)
        self.e.ask("AlterPartitionReassignments", Topics=moves, TimeoutMs=TIMEOUT_MS)
        topics = self.e.pick(None, self.topics("PartitionIndexes"))
        self.e.ask("ListPartitionReassignments", Topics=topics, TimeoutMs=TIMEOUT_MS)

    def elect(self) -> None:
        for topics in (None, self.topics("Partitions")):
            kind = self.e.pick(0, 1)
            self.e.ask("ElectLeaders", ElectionType=kind, TopicPartitions=topics)

    def folders(self) -> None:
        self.e.ask("DescribeLogDirs", Topics=self.topics("Partitions"))
        folder = {"Path": str(self.e.kafka.folder), "Topics": self.topics("Partitions")}
        self.e.ask("AlterReplicaLogDirs", Dirs=[folder])

    def quorum(self) -> None:
        e = self.e
        log = {"TopicName": "__cluster_metadata", "Partitions": [{"PartitionIndex": 0}]}
        e.ask("DescribeQuorum", Topics=[log])
        e.ask("UnregisterBroker", BrokerId=OTHER_NODE)
        voter = {"ClusterId": e.kafka.cluster_id, "VoterDirectoryId": UNKNOWN["topic"]}
        e.ask("RemoveRaftVoter", **voter, VoterId=e.pick(NODE_ID, OTHER_NODE))
        # Kafka would dial a new voter, so this names only the one that it has.
        listener = {"Name": "CONTROLLER", "Host": HOST, "Port": e.kafka.port}
        voter["ClusterId"] = e.pick(voter["ClusterId"], None, UNKNOWN["cluster"])
        e.tell("AddRaftVoter", **voter, VoterId=NODE_ID, Listeners=[listener], TimeoutMs=TIMEOUT_MS)
