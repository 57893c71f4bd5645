"""The faults. Each function strikes, and gives the way to heal it and the proof that it hit.

Within a round any of them may overlap, on one node too. A round has each kind at most once, and so
destroys at most one copy of anything.
"""

import math
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from random import Random

from tests.harness.disk import fill, set_failing
from tests.harness.network import CLIENTS
from tests.harness.process import CommandError, run

from .damage import flip_bits
from .history import Trimming
from .node import Node
from .stage import Stage
from .workload import COPIES, EVENTS, NODES

MOST_SHARDS = 3
FLIPS = 3
LEAST_SPLICED_BYTES = 64 << 10


@dataclass(frozen=True)
class Blow:
    target: str
    heal: Callable[[], object]
    # Is asked once the cluster has recovered.
    took_effect: Callable[[], bool]
    # The cluster has not recovered before this holds.
    is_over: Callable[[], bool] = lambda: True


Fault = Callable[[Stage, Node, Random], Blow]


def kill(_stage: Stage, node: Node, _random: Random) -> Blow:
    was_running = node.kill()
    return Blow(node.name, node.start, lambda: was_running)


def reshard(_stage: Stage, node: Node, random: Random) -> Blow:
    """Stops or kills a node, and gives it another number of shards."""
    is_clean = random.random() < 0.6
    if is_clean:
        node.stop()
    else:
        node.kill()
    node.shards = 1 + (node.shards + random.randrange(MOST_SHARDS - 1)) % MOST_SHARDS
    target = f"{node.name}, {'stopped' if is_clean else 'killed'}, to {node.shards}"
    return Blow(target, node.start, node.watch_log(rf"\b{node.shards} shards?\b"))


def pause(stage: Stage, node: Node, _random: Random) -> Blow:
    was_running, unread = node.send(signal.SIGSTOP), []

    def heal() -> None:
        unread.append(stage.network.has_unread_bytes(node.id))
        node.send(signal.SIGCONT)

    return Blow(node.name, heal, lambda: was_running and any(unread))


def one_way_cut(stage: Stage, node: Node, random: Random) -> Blow:
    """Makes a node deaf or mute to some of the others, and perhaps to the clients."""
    others = [it for it in (*NODES, CLIENTS) if it != node.id]
    is_deaf, chosen = random.random() < 0.5, random.sample(others, random.randint(1, len(others)))
    return _cut(stage, [(it, node.id) if is_deaf else (node.id, it) for it in chosen])


def split(stage: Stage, node: Node, random: Random) -> Blow:
    """Parts one node or two from the others. The clients reach them all."""
    side = {node.id, random.choice(NODES)}
    return _cut(stage, [(a, b) for a, b in permutations(NODES, 2) if (a in side) != (b in side)])


def _cut(stage: Stage, cuts: list[tuple[int, int]]) -> Blow:
    network, silences = stage.network, []
    for cut in cuts:
        network.cut(*cut)

    def heal() -> None:
        silences.append(any(network.is_unanswered(*cut) for cut in cuts))
        for cut in cuts:
            network.heal(*cut)

    names = [f"{sender}>{receiver}".replace(str(CLIENTS), "clients") for sender, receiver in cuts]
    return Blow(" ".join(names), heal, lambda: any(silences))


def full_disk(_stage: Stage, node: Node, _random: Random) -> Blow:
    filler, has_noticed = node.filler, node.watch_log("is full")
    if not node.is_disk_dead:
        fill(filler)

    def heal() -> None:
        node.when_disk_lives(lambda: filler.unlink(missing_ok=True))

    return Blow(node.name, heal, has_noticed)


def failed_writes(_stage: Stage, node: Node, random: Random) -> Blow:
    """Fails the writes to one kind of file. The node starts over by itself, or exits."""
    pattern = random.choice(["journals/*.journal", "journals/*", "partitions/*/*.log", "*/*"])
    has_noticed = node.watch_log("Operation not permitted")
    files = [] if node.is_disk_dead else [it for it in node.data_dir.glob(pattern) if it.is_file()]
    node.note_disk_fault()
    # The node may have deleted one meanwhile, and then the others are still changed.
    with suppress(CommandError):
        set_failing(files, True)

    def mend() -> None:
        with suppress(CommandError):
            set_failing([it for it in node.data_dir.rglob("*") if it.is_file()], False)
        # Or a power cut would bring the fault back.
        with suppress(CommandError):
            run("sync", "--file-system", node.disk.path)

    def heal() -> None:
        node.when_disk_lives(mend)
        node.disk_faults -= 1

    return Blow(f"{node.name}, {pattern}", heal, has_noticed)


def dead_disk(_stage: Stage, node: Node, _random: Random) -> Blow:
    """Fails all I/O under a running node, and loses what it had not synced."""
    has_noticed = node.watch_log("Input/output error")
    node.cut_disk_power()
    return Blow(node.name, lambda: _boot(node), has_noticed)


def power_cut(stage: Stage, node: Node, _random: Random) -> Blow:
    return _cut_power(stage, [node], node.name)


def blackout(stage: Stage, _node: Node, _random: Random) -> Blow:
    return _cut_power(stage, stage.nodes, "every node")


def _cut_power(stage: Stage, nodes: list[Node], target: str) -> Blow:
    """Nobody is told: the nodes see no error, and their peers no end of a connection."""
    were_running = [node.send(signal.SIGSTOP) for node in nodes]
    for node in nodes:
        node.cut_disk_power()
    for node in nodes:
        stage.network.unplug(node.id)
        node.kill()

    def heal() -> None:
        for node in nodes:
            stage.network.plug(node.id)
            _boot(node)

    return Blow(target, heal, lambda: any(were_running))


def _boot(node: Node) -> None:
    if node.is_disk_dead:
        node.remount()
    node.start()


def wipe(_stage: Stage, node: Node, _random: Random) -> Blow:
    node.remount(is_wiped=True)
    was_empty = not node.data_dir.exists()
    return Blow(node.name, node.start, lambda: was_empty and any(node.data_dir.glob("*/*/*.log")))


def bit_flips(_stage: Stage, node: Node, random: Random) -> Blow:
    """A splice can pass on damage that came after the start, so a running node's is kept small."""
    is_live, has_repaired = random.random() < 0.5, node.watch_log("are repaired")
    logged = node.follow_log()
    if not is_live:
        node.kill()
    most_bytes = LEAST_SPLICED_BYTES if is_live else math.inf
    flips = [] if node.is_disk_dead else flip_bits(node.data_dir, FLIPS, most_bytes, random)
    names = " ".join(f"{it.segment.parent.stem}/{it.segment.name}" for it in flips)
    target = f"{node.name}, {'running' if is_live else 'killed'}, {names}"

    def are_gone() -> bool:
        return all(it.is_gone() or it.is_harmless(logged()) for it in flips)

    return Blow(target, node.start, has_repaired, are_gone)


def reassign(stage: Stage, _node: Node, random: Random) -> Blow:
    """Gives half of the partitions, the internal ones too, three or four replicas at random."""
    before = stage.placement
    chosen = random.sample(sorted(before), len(before) // 2)
    plan = {it: random.sample(NODES, random.choice([3, 3, 3, 4])) for it in chosen}
    request = stage.insist(lambda: stage.admin.reassign(plan))

    def has_moved() -> bool:
        return any(set(before[it]) != set(stage.placement[it]) == set(plan[it]) for it in plan)

    return Blow(f"{len(plan)} partitions", lambda: None, has_moved, request.done)


def trim(stage: Stage, _node: Node, _random: Random) -> Blow:
    """Deletes the older half of what every client is done with. That also bounds the disks."""
    readers = [seat.name for seat in stage.crew.readers]
    partitions = [*EVENTS.partitions, *COPIES.partitions]
    consumed = {it: stage.recorder.consumed(readers, it) for it in partitions}

    def delete() -> bool:
        starts = stage.admin.starts()
        wanted = {it: (starts[it] + consumed[it]) // 2 for it in partitions}
        for partition, offset in wanted.items():
            stage.recorder.note(Trimming(partition, offset))
        return any(start > starts[it] for it, start in stage.admin.trim(wanted).items())

    request = stage.insist(delete)
    return Blow(f"{len(partitions)} partitions", lambda: None, request.result, request.done)


def kill_clients(stage: Stage, _node: Node, random: Random) -> Blow:
    crew = stage.crew
    seats = [random.choice(it) for it in (crew.writers, crew.members, crew.copiers)]
    were_running = [seat.kill() for seat in seats]
    names = ", ".join(seat.name for seat in seats)

    def heal() -> None:
        for seat in seats:
            seat.start()

    return Blow(names, heal, lambda: any(were_running))


def pause_clients(stage: Stage, _node: Node, random: Random) -> Blow:
    """If it lasts, they wake up as members whose partitions have gone to others."""
    seats = [random.choice(it) for it in (stage.crew.members, stage.crew.copiers)]
    were_running = [seat.send(signal.SIGSTOP) for seat in seats]
    names = ", ".join(seat.name for seat in seats)
    return Blow(names, lambda: [it.send(signal.SIGCONT) for it in seats], lambda: any(were_running))


def _named(*faults: Fault) -> dict[str, Fault]:
    return {fault.__name__.replace("_", "-"): fault for fault in faults}


# These end no node's process, which would hide a leak.
SOAK = _named(pause, one_way_cut, split, full_disk, reassign, trim, kill_clients, pause_clients)
ALL = SOAK | _named(kill, reshard, failed_writes, dead_disk, power_cut, blackout, wipe, bit_flips)
