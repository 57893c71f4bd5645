"""What a node serves: versions of Kafka's APIs, HTTP routes and metrics."""

import re
import socket
import struct
from collections.abc import Iterator

from tests.harness.broker import Broker
from tests.harness.process import ROOT, TIMEOUT_S
from tests.harness.web import get

API_VERSIONS = 18
# The labels whose values are our words, not users' names or numbers.
VOCABULARIES = {"kind", "path", "state", "use"}


def api_versions(broker: Broker) -> Iterator[tuple[str, str]]:
    host, port = broker.address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), TIMEOUT_S) as connection:
        connection.sendall(struct.pack(">ihhih", 10, API_VERSIONS, 0, 0, -1))
        with connection.makefile("rb") as reply:
            (count,) = struct.unpack(">10xi", reply.read(14))
            ranges = list(struct.iter_unpack(">hhh", reply.read(6 * count)))
    for key, lowest, highest in ranges:
        for version in range(lowest, highest + 1):
            yield "versions of Kafka's APIs", f"key {key:02}, version {version:02}"


def routes(broker: Broker) -> Iterator[tuple[str, str]]:
    """Those in the manual, which says that the console's other addresses may change."""
    for path in re.findall(r"^\| `(/.*?)` \|", (ROOT / "docs/monitoring.md").read_text(), re.M):
        answer = get(broker, path)
        yield "routes", f"{path} {answer.status} {answer.headers['content-type']}"


def metrics(broker: Broker) -> Iterator[tuple[str, str]]:
    for family in get(broker, "/metrics").text.split("# TYPE ")[1:]:
        name, kind = family.split()[:2]
        for labels in re.findall(r"\n\w+(?:\{(.*)\})? \S+", family):
            pairs = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels))
            pairs.pop("le", None)
            yield "metrics", f"{name} {kind} {{{','.join(sorted(pairs))}}}"
            for label in VOCABULARIES & pairs.keys():
                yield "metrics", f"{name} with {label}={pairs[label]}"
