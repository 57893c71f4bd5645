"""Every library that can be a group's member, with each protocol that it has."""

from collections.abc import Callable
from dataclasses import dataclass

from . import programs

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
