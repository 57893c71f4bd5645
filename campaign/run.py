"""One campaign, from empty disks through its rounds of faults to the last reading."""

import time
from collections import Counter
from datetime import UTC, datetime
from random import Random

from . import audit, plan
from .faults import Blow, Fault
from .history import Healed, Recovered, Struck
from .stage import Stage

# How often a kind of fault that has had no effect is tried again, once the time is up.
RETRIES = 3


class Campaign:
    def __init__(self, stage: Stage, faults: dict[str, Fault], seed: int, is_brisk: bool) -> None:
        self._stage, self._faults, self._seed, self._is_brisk = stage, faults, seed, is_brisk
        self._struck: set[str] = set()
        self._effective: set[str] = set()

    def run(self, duration_s: float) -> None:
        """Goes on until the time is up and each kind of fault has taken effect."""
        self._start()
        deadline = time.monotonic() + duration_s
        rounds = plan.rounds(list(self._faults), self._seed, self._is_brisk)
        while time.monotonic() < deadline or self._struck != self._faults.keys():
            self._play(next(rounds))
        random, tries = Random(self._seed), Counter[str]()
        while missed := [
            it for it in sorted(self._struck - self._effective) if tries[it] < RETRIES
        ]:
            dealt = missed[: plan.MOST_AT_ONCE]
            tries.update(dealt)
            self._play(plan.round_of(dealt, random, is_brisk=True))
        audit.finish(self._stage)

    def _start(self) -> None:
        stage = self._stage
        for node in stage.nodes:
            node.start()
        stage.await_none(stage.ailments)
        stage.ask("the topics", stage.admin.create_topics)
        for seat in stage.crew.seats:
            seat.start()
        self._await_recovery({})

    def _play(self, entries: list[plan.Entry]) -> None:
        stage, began = self._stage, time.monotonic()
        blows: dict[str, Blow] = {}
        steps = [(moment_s, it) for it in entries for moment_s in (it.start_s, it.end_s)]
        for moment_s, entry in sorted(steps, key=lambda step: step[0]):
            time.sleep(max(began + moment_s - time.monotonic(), 0))
            if blow := blows.get(entry.fault):
                blow.heal()
                stage.recorder.note(Healed(entry.fault))
                _say(f"heal {entry.fault}")
            else:
                [node] = (node for node in stage.nodes if node.id == entry.node)
                blow = self._faults[entry.fault](stage, node, Random(entry.seed))
                blows[entry.fault] = blow
                stage.recorder.note(Struck(entry.fault, blow.target))
                _say(f"{entry.fault}: {blow.target}")

        took_s, slowest = self._await_recovery(blows)
        effective = [fault for fault, blow in blows.items() if blow.took_effect()]
        stage.recorder.note(Recovered(took_s, effective, slowest))
        missed = "".join(f", {fault} had no effect" for fault in blows if fault not in effective)
        _say(f"recovered in {took_s:.1f} s, after waiting for {slowest}{missed}")
        self._struck.update(blows)
        self._effective.update(effective)

    def _await_recovery(self, blows: dict[str, Blow]) -> tuple[float, str]:
        stage, healed = self._stage, time.monotonic()

        def missing() -> list[str]:
            for node in stage.nodes:
                node.revive_after_disk_fault()
            unfinished = [f"the end of {it}" for it, blow in blows.items() if not blow.is_over()]
            idlers = stage.idlers(healed)
            # Asking the nodes is costly, and worth it only to finish or to explain a stall.
            is_late = time.monotonic() - healed > stage.patience_s / 2
            ailments = stage.ailments() if is_late or not (unfinished or idlers) else []
            return [*ailments, *unfinished, *idlers]

        slowest = stage.await_none(missing)
        took_s = time.monotonic() - healed
        stage.placement = stage.ask("the replicas", stage.admin.replicas)
        for node in stage.nodes:
            node.end_round()
            node.note_usage()
        return took_s, slowest


def _say(text: str) -> None:
    print(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3], text, flush=True)
