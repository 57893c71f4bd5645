"""The end of a campaign: the clients finish, and all is read again, by Kafka and off each disk."""

import json
from base64 import b64decode
from collections import defaultdict
from random import Random

from tests.harness.process import CommandError, run

from .admin import BOOTSTRAP
from .clients.reader import read_whole
from .clients.session import Session
from .crew import Seat
from .history import Broke, Finished, Read
from .node import Node
from .stage import Stage
from .workload import EVENTS, GROUPS, PARTITIONS, TOPICS, mark, partition_of


def finish(stage: Stage) -> None:
    _dismiss(stage, stage.crew.writers)
    ends = stage.ask("the ends", stage.admin.ends)
    stage.await_none(
        lambda: [
            f"{group} to commit {partition}@{ends[partition]}"
            for group in GROUPS
            for partition in EVENTS.partitions
            if stage.recorder.reached(group, partition) < ends[partition]
        ]
    )
    _dismiss(stage, stage.crew.seats)
    stage.await_none(lambda: _open_transactions(stage) or stage.ailments())

    for is_read_committed in (True, False):
        session = Session("audit", BOOTSTRAP, Random(), stage.recorder.note)
        read_whole(session, is_read_committed, stage.patience_s)
    placement = stage.ask("the replicas", stage.admin.replicas)
    for node in stage.nodes:
        node.kill()
    for node in stage.nodes:
        _read_disk(stage, node, [it for it in PARTITIONS if node.id in placement[it]])
    stage.recorder.note(Finished())


def _dismiss(stage: Stage, seats: list[Seat]) -> None:
    for seat in seats:
        seat.dismiss()
    stage.await_none(lambda: [f"{it.name} to finish" for it in seats if not it.has_ended()])


def _open_transactions(stage: Stage) -> list[str]:
    stable = stage.ask("the last stable offsets", stage.admin.stable_ends)
    ends = stage.ask("the ends", stage.admin.ends)
    return [f"the transaction at {it}@{stable[it]} to end" for it in ends if stable[it] < ends[it]]


def _read_disk(stage: Stage, node: Node, partitions: list[str]) -> None:
    """Clients read only from leaders, and this shows what each follower has."""
    offsets: dict[str, list[int]] = defaultdict(list)
    records: dict[str, list[str]] = defaultdict(list)
    try:
        run(stage.binary, "log", "verify", node.data_dir)
        for topic in (it for it in TOPICS if set(it.partitions) & set(partitions)):
            dump = run(stage.binary, "log", "dump", node.data_dir, "--json", "--topic", topic.name)
            for it in map(json.loads, dump.splitlines()):
                partition, name = partition_of(topic.name, it["partition"]), it["headers"][0]
                offsets[partition].append(it["offset"])
                records[partition].append(
                    mark(_bytes(name["value"]) or b"", _bytes(it["key"]), _bytes(it["value"]))
                )
    except CommandError as error:
        stage.recorder.note(Broke(node.name, f"{error}"[:2000]))
        return
    for it in partitions:
        who = f"the disk of {node.name}"
        stage.recorder.note(Read(who, it, 0, offsets[it], records[it], False, is_whole=True))


def _bytes(shown: str | dict[str, str] | None) -> bytes | None:
    if isinstance(shown, dict):
        return b64decode(shown["base64"])
    return None if shown is None else shown.encode()
