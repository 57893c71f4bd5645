"""Every library that can be a group's member, with each protocol that it has."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from . import programs
from .process import TIMEOUT_S
from .waiting import await_that

EAGER, COOPERATIVE, CONSUMER = "eager", "cooperative", "consumer"


@dataclass(frozen=True)
class Kind:
    library: str
    protocol: str

    def __str__(self) -> str:
        return f"{self.library}-{self.protocol}"

    @property
    def group_type(self) -> str:
        return "consumer" if self.protocol == CONSUMER else "classic"

    def command(self) -> programs.Command:
        program, _ = _LIBRARIES[self.library]
        return (*program(), f"--protocol={self.protocol}")

    def read_alone(self, bootstrap: str, topic: str, last_offset: int) -> list[int]:
        """The offsets that the only member of the group `topic` reads, until it has the last."""
        flags = [f"--bootstrap={bootstrap}", f"--group={topic}", f"--topic={topic}"]
        command = [*map(str, self.command()), *flags, "--name=alone", "--session-ms=45000"]
        with TemporaryDirectory(prefix="dhara-test-") as folder:
            events = Path(folder) / "events"

            def offsets() -> list[int]:
                return [*map(int, re.findall(r" read \S+ 0 (\d+)\n", events.read_text()))]

            with events.open("wb") as output:
                member = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output)
            try:
                await_that(offsets, lambda read: last_offset in read or member.poll() is not None)
                member.communicate(timeout=TIMEOUT_S)
            finally:
                member.kill()
                member.stdin.close()
                member.wait()
            assert member.returncode == 0, f"{self} ended with status {member.returncode}"
            return offsets()


_ALL = (EAGER, COOPERATIVE, CONSUMER)
_LIBRARIES: dict[str, tuple[Callable[[], programs.Command], tuple[str, ...]]] = {
    "java": (programs.java_member, _ALL),
    "librdkafka": (lambda: (*programs.python_member(), "librdkafka"), _ALL),
    "kafka-python": (lambda: (*programs.python_member(), "kafka_python"), (EAGER, COOPERATIVE)),
    "aiokafka": (lambda: (*programs.python_member(), "aiokafka"), (EAGER,)),
    "franz-go": (lambda: (*programs.go(), "franz-go", "member"), _ALL),
    "sarama": (lambda: (*programs.go(), "sarama", "member"), (EAGER, COOPERATIVE)),
    "kafkajs": (programs.node_member, (EAGER,)),
}

KINDS = [Kind(name, protocol) for name, (_, known) in _LIBRARIES.items() for protocol in known]
