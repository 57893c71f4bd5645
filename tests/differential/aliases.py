"""The values that must differ between two brokers: ids that each draws, its ports and its clock.

Requests are made with Kafka's ids. Dhara's are put in their place on the way out, and taken out
again on the way back. So an id is compared by where it first appeared.
"""

import re
import time
from uuid import UUID

from .schema import NIL

_KINDS = {
    "TopicId": "topic",
    "ProducerId": "producer",
    "ProducerIdFilters": "producer",
    "V3AndBelowProducerId": "producer",
    "MemberId": "member",
    "Leader": "member",
    "SessionId": "session",
    "ClusterId": "cluster",
    "Port": "port",
    "LogDir": "folder",
    "Path": "folder",
}
# Where a broker gives out an id, at the top of its reply.
_SOURCES = {
    "InitProducerId": "ProducerId",
    "EndTxn": "ProducerId",
    "JoinGroup": "MemberId",
    "ConsumerGroupHeartbeat": "MemberId",
    "Fetch": "SessionId",
}
_NO_ID = {"producer": (-1,), "member": ("", None), "session": (0,)}
_CLOCK_FIELDS = re.compile(r"Timestamp$|TimeMs$")
_RECENT_MS = 600_000
_DRAWN_MEMBER_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}$")
# No broker has given out any of these.
UNKNOWN = {
    "topic": UUID(int=99),
    "producer": 1 << 40,
    "member": "stranger",
    "session": 99,
    "cluster": "another-cluster",
    "folder": "/elsewhere",
    "port": 1,
}


def kind_of(field: str) -> str | None:
    return _KINDS.get(field)


class Aliases:
    def __init__(self) -> None:
        self._dharas: dict[tuple[str, object], object] = {}
        self._kafkas: dict[tuple[str, object], object] = {}

    def pair(self, kind: str, kafkas: object, dharas: object) -> None:
        """Keeps an earlier pairing of either, so that a broker that reuses an id shows."""
        is_new = (kind, kafkas) not in self._dharas and (kind, dharas) not in self._kafkas
        if is_new and not {kafkas, dharas} & {*_NO_ID.get(kind, ())}:
            self._dharas[kind, kafkas], self._kafkas[kind, dharas] = dharas, kafkas

    def learn(self, api: str, kafkas: dict, dharas: dict) -> None:
        if (field := _SOURCES.get(api)) in kafkas and field in dharas:
            self.pair(_KINDS[field], kafkas[field], dharas[field])

    def given(self, kind: str) -> list:
        return [value for own_kind, value in self._dharas if own_kind == kind]

    def for_dhara(self, request: dict) -> dict:
        return _mapped(request, lambda field, it: self._dharas.get((kind_of(field), it), it))

    def from_kafka(self, reply: dict) -> dict:
        def plain(field: str, value: object) -> object:
            return value if (kind_of(field), value) in self._dharas else _masked(field, value)

        return _mapped(reply, plain)

    def from_dhara(self, reply: dict) -> dict:
        def plain(field: str, value: object) -> object:
            return self._kafkas.get((kind_of(field), value), _masked(field, value))

        return _mapped(reply, plain)


def _masked(field: str, value: object) -> object:
    """Hides the time, the disk, and an id that its owner has yet to be told or never will be."""
    if isinstance(value, UUID) and value not in (NIL, *UNKNOWN.values()):
        return "(an id)"
    if kind_of(field) == "member" and value:
        return _DRAWN_MEMBER_ID.sub("(an id)", value)
    if field in ("TotalBytes", "UsableBytes") and value > 0:
        return "(the disk's)"
    if _CLOCK_FIELDS.search(field) and abs(value - time.time() * 1000) < _RECENT_MS:
        return "(now)"
    return value


def _mapped(value: object, change, field: str = "") -> object:
    if isinstance(value, dict):
        return {name: _mapped(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_mapped(element, change, field) for element in value]
    return change(field, value)
