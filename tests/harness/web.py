"""Asks a node's HTTP port."""

import re
import ssl
from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection

from .broker import Broker
from .process import ROOT, TIMEOUT_S

PROMTOOL = ROOT / ".cache" / "promtool" / "usr" / "bin" / "promtool"


@dataclass(frozen=True)
class Answer:
    status: int
    text: str
    headers: dict[str, str]


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


def get(
    broker: Broker,
    path: str,
    headers: dict[str, str] | None = None,
    *,
    method: str = "GET",
    tls: ssl.SSLContext | None = None,
) -> Answer:
    address = broker.url.partition("://")[2]
    secure = tls and HTTPSConnection(address, timeout=TIMEOUT_S, context=tls)
    with closing(secure or HTTPConnection(address, timeout=TIMEOUT_S)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return Answer(response.status, response.read().decode(), dict(response.getheaders()))


def metrics(broker: Broker) -> dict[str, float]:
    """Each value under its name and labels, as they are written."""
    answer = get(broker, "/metrics")
    assert answer.status == 200, answer
    return {name: float(value) for name, value in re.findall(r"^(\w.*) (\S+)$", answer.text, re.M)}
