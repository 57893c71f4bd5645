"""The offsets that groups and transactions both commit."""

from .scene import Scene


def offsets(scene: Scene) -> list[dict]:
    e = scene.e

    def partition(_topic: str, index: int) -> dict:
        return {
            "PartitionIndex": index,
            "CommittedOffset": e.random.randrange(100),
            "CommittedLeaderEpoch": e.pick(-1, 0),
            "CommittedMetadata": "m" * 5000 if e.chance(0.03) else e.pick(None, "", "note"),
        }

    return scene.topics("Partitions", partition)


def fetch_offsets(scene: Scene, group: str, **member: object) -> None:
    e = scene.e
    asked = {"GroupId": group, "Topics": e.pick(None, scene.topics("PartitionIndexes"))}
    others = [{"GroupId": e.name("none"), "Topics": None}] * e.chance(0.2)
    e.ask("OffsetFetch", **asked, Groups=[asked | member, *others], RequireStable=e.chance(0.5))
