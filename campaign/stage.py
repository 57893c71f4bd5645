"""The cluster and its clients as one thing, which faults act on and the campaign waits for."""

import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from tests.harness.network import Network

from .admin import BOOTSTRAP, Admin, RefusedError
from .crew import Crew
from .history import Stalled
from .node import Node
from .recorder import Recorder
from .workload import NODES

T = TypeVar("T")
POLL_S = 0.2
RETRY_PAUSE_S = 0.5


class AbandonedError(Exception):
    """The history has the reason why the campaign cannot go on."""


class Stage:
    def __init__(
        self,
        cleanup: ExitStack,
        recorder: Recorder,
        binary: Path,
        scratch: Path,
        folder: Path,
        seed: int,
        patience_s: float,
    ) -> None:
        self.recorder, self.binary, self.patience_s = recorder, binary, patience_s
        self.network = Network(NODES, cleanup, is_client=True)
        self.nodes = [Node(it, binary, self.network, scratch, folder, recorder) for it in NODES]
        self.crew = Crew(recorder, folder, BOOTSTRAP, seed)
        self.admin = Admin(binary)
        # Each partition's replicas, as of the last recovery.
        self.placement: dict[str, list[int]] = {}
        self._errands = ThreadPoolExecutor()
        self._is_over = False
        cleanup.callback(self._close)

    def insist(self, request: Callable[[], T]) -> Future[T]:
        """Repeats an operator's request in the background, until the cluster takes it."""

        def repeat() -> T:
            while not self._is_over:
                try:
                    return request()
                except RefusedError as refusal:
                    print(f"trying again after: {refusal}"[:200], flush=True)
                    time.sleep(RETRY_PAUSE_S)
            raise AbandonedError

        return self._errands.submit(repeat)

    def ask(self, what: str, request: Callable[[], T]) -> T:
        answer = self.insist(request)
        self.await_none(lambda: [] if answer.done() else [what])
        return answer.result()

    def await_none(self, missing: Callable[[], list[str]]) -> str:
        """Waits until nothing is missing, unless a process fails. Gives what came last."""
        deadline, last = time.monotonic() + self.patience_s, "nothing"
        while True:
            for node in self.nodes:
                node.is_running()
            for seat in self.crew.seats:
                seat.has_ended()
            if self.recorder.has_failure:
                raise AbandonedError
            if not (awaited := missing()):
                return last
            last = awaited[-1]
            if time.monotonic() > deadline:
                self.recorder.note(Stalled("; ".join(awaited)))
                for seat in self.crew.seats:
                    seat.send(signal.SIGUSR1)
                (self.crew.folder / "stall.txt").write_text(self.admin.describe())
            time.sleep(POLL_S)

    def ailments(self) -> list[str]:
        """Is empty if every node calls the cluster healthy."""
        for node in self.nodes:
            if problems := self.admin.problems(node.id):
                return [f"health, as {node.name} sees it: {' '.join(problems)}"]
        return []

    def idlers(self, since: float) -> list[str]:
        still = self.recorder.still_since(self.crew.goals(), since)
        return [f"{who} to go on in {partition}" for who, partition in still]

    def _close(self) -> None:
        self._is_over = True
        for seat in self.crew.seats:
            seat.kill()
        for node in self.nodes:
            node.kill()
        self._errands.shutdown()
