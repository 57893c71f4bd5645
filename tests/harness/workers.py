"""Client processes that run until a test ends them, and report a line for each event."""

import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .process import TIMEOUT_S
from .waiting import wait_until

LINES_SHOWN = 40


class Worker:
    def __init__(self, name: str, command: tuple[object, ...], folder: Path) -> None:
        self.name = name
        self.may_end = self._is_killed = False
        self._events, self._log = folder / f"{name}.out", folder / f"{name}.log"
        with self._events.open("xb") as events, self._log.open("xb") as log:
            self._process = subprocess.Popen(
                [*map(str, command)], bufsize=0, stdin=subprocess.PIPE, stdout=events, stderr=log
            )

    def lines(self) -> list[str]:
        return self._events.read_text().split("\n")[:-1]

    def events(self, kind: str) -> list[list[str]]:
        """The other words of each line that starts with `kind`."""
        return [words[1:] for words in map(str.split, self.lines()) if words[0] == kind]

    def has_ended(self) -> bool:
        """Fails unless it was killed, or `may_end` and did so with status 0."""
        status = self._process.poll()
        is_expected = status is None or self._is_killed or (self.may_end and status == 0)
        assert is_expected, f"{self.name} ended with status {status}"
        return status is not None

    def hold(self) -> None:
        """Asks it to report `holding` in the middle of a transaction, and to wait there."""
        self._process.stdin.write(b"\n")

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def wake(self) -> None:
        """Ends both a freeze and a hold."""
        self._process.stdin.write(b"\n")
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._is_killed = True
        self._process.kill()
        self._process.wait(TIMEOUT_S)
        self._process.stdin.close()

    def account(self) -> str:
        log = self._log.read_text(errors="replace").splitlines()
        return "\n".join([f"--- {self.name}", *self.lines()[-5:], *log[-LINES_SHOWN:]])


class Crew:
    """A test's workers. Each wait fails as soon as one of them ends unexpectedly."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.workers: list[Worker] = []

    def start(self, name: str, *command: object) -> Worker:
        self.workers.append(Worker(name, command, self.folder))
        return self.workers[-1]

    def wait_until(self, is_reached: Callable[[], object], goal: str) -> None:
        def is_reached_by_all() -> object:
            for worker in self.workers:
                worker.has_ended()
            return is_reached()

        wait_until(is_reached_by_all, goal)


@contextmanager
def working_crew() -> Iterator[Crew]:
    """No worker outlives the block, and a failure shows what each printed last."""
    with TemporaryDirectory(prefix="dhara-test-") as folder:
        crew = Crew(Path(folder))
        try:
            yield crew
        except Exception as error:
            error.add_note("\n".join(worker.account() for worker in crew.workers))
            raise
        finally:
            for worker in crew.workers:
                worker.kill()
