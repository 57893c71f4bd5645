"""The libraries that log in. Each is one process, which makes a new client for every errand."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from . import programs
from .resident import Resident

SCRAMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
BY_PASSWORD = (*SCRAMS, "PLAIN")
MECHANISMS = (*BY_PASSWORD, "OAUTHBEARER")


class ClientError(Exception):
    """A library gave up. The message is its own."""


@dataclass(frozen=True)
class Login:
    bootstrap: str
    protocol: str
    trusted: Path
    mechanism: str | None = None
    user: str | None = None
    password: str | None = None
    token: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    client_id: str = "test"
    # librdkafka has no setting for this.
    tls12: bool = False
    # Only kafka-python can be held to this.
    handshake_v0: bool = False


@dataclass(frozen=True)
class Outcome:
    values: Sequence[str] = ()
    # The longest that the broker asked for. kafka-python's program leaves it out.
    throttle_ms: float | None = None
    # From Java's producer alone: how often it logged in again, and connected again.
    reauthentications: int | None = None
    reconnections: int | None = None


class Library:
    def __init__(self, name: str, command: Callable[[], programs.Command]) -> None:
        self._name = name
        self._program = Resident(command)

    def __str__(self) -> str:
        return self._name

    def produce(
        self,
        login: Login,
        topic: str,
        values: Sequence[str],
        *,
        pause_ms: int = 0,
        transactional_id: str | None = None,
    ) -> Outcome:
        """Writes idempotently. Only Java and librdkafka take a transactional id."""
        details = {"values": values, "pause_ms": pause_ms, "transactional_id": transactional_id}
        return self._run(login, action="produce", topic=topic, **details)

    def consume(
        self, login: Login, topic: str, count: int, *, group_protocol: str = "classic"
    ) -> Outcome:
        """Reads and commits as the group `topic`. Only Java and librdkafka take a protocol."""
        details = {"count": count, "group_protocol": group_protocol}
        return self._run(login, action="consume", topic=topic, **details)

    def _run(self, login: Login, **errand: object) -> Outcome:
        answer = self._program.ask(asdict(login) | errand)
        if "error" in answer:
            raise ClientError(answer["error"])
        return Outcome(**answer)


JAVA = Library("java", programs.java_login)
LIBRDKAFKA = Library("librdkafka", lambda: (*programs.python_login(), "librdkafka"))
KAFKA_PYTHON = Library("kafka-python", lambda: (*programs.python_login(), "kafka-python"))
FRANZ_GO = Library("franz-go", lambda: (*programs.go(), "franz-go", "login"))
LIBRARIES = (JAVA, LIBRDKAFKA, KAFKA_PYTHON, FRANZ_GO)
