"""Every client under test, behind one interface. A client listed in `CLIENTS` joins every test."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import groupby

from . import programs
from .broker import Broker
from .process import run
from .records import Ack, Header, Record
from .tools import run_class, run_tool

NO_OFFSET = -1


@dataclass(frozen=True)
class Client(ABC):
    """Works on partition 0, and belongs to no group."""

    name: str
    writes_timestamps: bool = True
    writes_null_headers: bool = True

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def produce(
        self,
        broker: Broker,
        topic: str,
        records: list[Record],
        *,
        codec: str = "none",
        acks: str = "all",
    ) -> list[Ack] | None:
        """Writes in order, idempotently if `acks` is "all". Only a `Library` reports its acks."""

    @abstractmethod
    def consume(self, broker: Broker, topic: str, offset: int, count: int) -> list[Record]:
        """Waits for `count` records, from `offset` on."""

    @abstractmethod
    def offsets_for_times(self, broker: Broker, topic: str, times: list[int]) -> list[int]:
        """Gives the first offset at or after each time, or `NO_OFFSET`."""


@dataclass(frozen=True, kw_only=True)
class Library(Client):
    """A client library, driven by one of `tests/programs/`."""

    program: Callable[[], programs.Command]
    runner: Callable[..., str] = run

    def produce(self, broker, topic, records, *, codec="none", acks="all"):
        request = [asdict(record) for record in records]
        return [
            Ack(**ack)
            for ack in self._call(broker, "produce", request, topic=topic, codec=codec, acks=acks)
        ]

    def consume(self, broker, topic, offset, count, **options):
        return [
            Record(**fields | {"headers": tuple(Header(**header) for header in fields["headers"])})
            for fields in self._call(
                broker, "consume", None, topic=topic, offset=offset, count=count, **options
            )
        ]

    def offsets_for_times(self, broker, topic, times):
        return self._call(broker, "offsets", times, topic=topic)

    def _call(self, broker, command, request, **options):
        flags = [
            f"--{name}={value}" for name, value in {"bootstrap": broker.address, **options}.items()
        ]
        return json.loads(self.runner(*self.program(), command, *flags, stdin=json.dumps(request)))


class Kcat(Client):
    def produce(self, broker, topic, records, *, codec="none", acks="all"):
        common = ["-P", "-t", topic, "-p", 0, "-K", "\t", "-z", codec, f"-Xacks={acks}"]
        common.append(f"-Xenable.idempotence={json.dumps(acks == 'all')}")
        # Headers, and whether an empty value means null, are fixed for a whole run of kcat.
        for (headers, null_value), alike in groupby(
            records, lambda r: (r.headers, r.value is None)
        ):
            flags = [f"-H{h.key}" if h.value is None else f"-H{h.key}={h.value}" for h in headers]
            if null_value:
                flags.append("-Z")
            lines = [
                ("" if r.key is None else f"{r.key}\t") + (r.value or "") + "\n" for r in alike
            ]
            self._run(broker, *common, *flags, stdin="".join(lines))

    def consume(self, broker, topic, offset, count):
        return self._read(broker, topic, "-o", offset, "-c", count)

    def read_to_end(self, broker: Broker, topic: str) -> list[Record]:
        """All that the partition holds. It hangs unless the reported end can be reached."""
        return self._read(broker, topic, "-o", "beginning", "-e", "-Xfetch.wait.max.ms=10")

    def _read(self, broker, topic, *bounds):
        flags = ["-C", "-J", "-t", topic, "-p", 0, *bounds, "-Xauto.offset.reset=error"]
        records = []
        for message in map(json.loads, self._run(broker, *flags).splitlines()):
            flat = message.get("headers", [])
            headers = tuple(map(Header, flat[::2], flat[1::2]))
            records.append(
                Record(
                    message["offset"], message["ts"], message["key"], message["payload"], headers
                )
            )
        return records

    def offsets_for_times(self, broker, topic, times):
        answers = [self._run(broker, "-Q", "-t", f"{topic}:0:{time}") for time in times]
        return [int(answer.removeprefix(f"{topic} [0] offset ")) for answer in answers]

    def _run(self, broker, *arguments, stdin=""):
        return run("kcat", "-b", broker.address, *arguments, stdin=stdin)


class ConsoleTools(Client):
    _NULL = "<null>"
    _LINE = re.compile(r"(?:Create|LogAppend)Time:(\d+)\tOffset:(\d+)\t(.*)\t(.*)\t(.*)")

    def produce(self, broker, topic, records, *, codec="none", acks="all"):
        flags = ["--topic", topic, "--compression-codec", codec, "--request-required-acks", acks]
        flags.append(f"--command-property=enable.idempotence={json.dumps(acks == 'all')}")
        for setting in ("parse.key=true", "parse.headers=true", f"null.marker={self._NULL}"):
            flags.append(f"--reader-property={setting}")
        run_tool(broker, "ConsoleProducer", *flags, stdin="".join(map(self._format, records)))

    def consume(self, broker, topic, offset, count):
        flags = ["--topic", topic, "--partition", 0, "--offset", offset, "--max-messages", count]
        flags += [
            f"--formatter-property=print.{part}=true"
            for part in ("timestamp", "offset", "headers", "key")
        ]
        flags.append(f"--formatter-property=null.literal={self._NULL}")
        return list(
            map(self._parse, run_tool(broker, "consumer.ConsoleConsumer", *flags).splitlines())
        )

    def offsets_for_times(self, broker, topic, times):
        # GetOffsetShell prints no line for a partition without a match.
        answers = [
            run_tool(broker, "GetOffsetShell", "--topic", topic, "--time", time) for time in times
        ]
        return [
            int(answer.removeprefix(f"{topic}:0:")) if answer else NO_OFFSET for answer in answers
        ]

    def _format(self, record):
        headers = ",".join(f"{h.key}:{self._encode(h.value)}" for h in record.headers) or None
        return "\t".join(map(self._encode, (headers, record.key, record.value))) + "\n"

    def _parse(self, line):
        match = self._LINE.fullmatch(line)
        assert match, f"ConsoleConsumer printed {line!r}"
        timestamp, offset, listed, key, value = match.groups()
        pairs = [] if listed == "NO_HEADERS" else [pair.split(":") for pair in listed.split(",")]
        headers = tuple(Header(name, self._decode(text)) for name, text in pairs)
        return Record(int(offset), int(timestamp), self._decode(key), self._decode(value), headers)

    def _encode(self, text):
        return self._NULL if text is None else text

    def _decode(self, text):
        return None if text == self._NULL else text


KCAT = Kcat("kcat", writes_timestamps=False)
CONSOLE = ConsoleTools("console", writes_timestamps=False)
JAVA = Library("java", program=lambda: ("Client",), runner=run_class)
KAFKA_PYTHON = Library("kafka-python", program=programs.python, writes_null_headers=False)
FRANZ_GO = Library("franz-go", program=lambda: (*programs.go(), "franz-go"))
SARAMA = Library("sarama", program=lambda: (*programs.go(), "sarama"))

CLIENTS = (KCAT, CONSOLE, JAVA, KAFKA_PYTHON, FRANZ_GO, SARAMA)
