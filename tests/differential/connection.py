"""A connection to one broker, which sends what it is given and retries nothing."""

import io
import select
import socket
import struct
from dataclasses import dataclass

from tests.harness.process import TIMEOUT_S

from . import schema

CLIENT_ID = "differential"
# These stand where an error's name would, for a request that gets no reply.
CLOSED, SILENT = "CLOSED", "SILENT"


@dataclass(frozen=True)
class Request:
    api: str
    version: int
    body: dict
    # Bytes to add to the end of the frame, or below 0, to take from it.
    excess_bytes: int = 0
    # What the header claims, if that is not the truth.
    claimed_version: int | None = None

    @staticmethod
    def of(api: str, version: int, /, **fields: object) -> "Request":
        layout = schema.message(f"{api}Request", version)
        return Request(api, version, schema.complete(layout, fields) if layout.fields else {})

    @property
    def layout(self) -> schema.Field:
        return schema.message(f"{self.api}Request", self.version)


class Connection:
    """It gives error codes by their names."""

    def __init__(self, address: tuple[str, int]) -> None:
        self._socket = socket.create_connection(address, TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._correlation_id = 0

    def close(self) -> None:
        self._socket.close()

    def call(self, api: str, version: int, /, **fields: object) -> dict:
        request = Request.of(api, version, **fields)
        self.send(request)
        reply = self.receive(request)
        assert reply.get("ErrorCode") not in (CLOSED, SILENT), f"{reply} to {request}"
        return reply

    def send(self, request: Request) -> None:
        self._correlation_id += 1
        version = request.version if request.claimed_version is None else request.claimed_version
        key = schema.api_keys()[request.api]
        frame = struct.pack(">hhih", key, version, self._correlation_id, len(CLIENT_ID))
        frame += CLIENT_ID.encode() + b"\0" * request.layout.is_flexible
        frame += schema.encode(request.layout, request.body)
        length = len(frame) + request.excess_bytes
        try:
            self._socket.sendall(struct.pack(">i", length) + frame.ljust(length, b"\0")[:length])
        except ConnectionError:
            self._socket.shutdown(socket.SHUT_RD)

    def has_reply(self, wait_s: float = 0) -> bool:
        return bool(select.select([self._socket], [], [], wait_s)[0])

    def receive(self, request: Request, wait_s: float = TIMEOUT_S) -> dict:
        if not self.has_reply(wait_s):
            return {"ErrorCode": SILENT}
        try:
            source = io.BytesIO(self._read(*struct.unpack(">i", self._read(4))))
        except ConnectionError:
            return {"ErrorCode": CLOSED}
        assert source.read(4) == struct.pack(">i", self._correlation_id)
        version = request.version if request.claimed_version is None else 0
        layout = schema.message(f"{request.api}Response", version)
        if layout.is_flexible and request.api != "ApiVersions":
            assert source.read(1) == b"\0", "the header has tagged fields"
        reply = schema.decode(layout, source)
        assert not source.read(), f"there are bytes after {reply}"
        for field, holder in schema.places(layout, reply):
            if field.name.endswith("ErrorCode"):
                holder[field.name] = schema.error_names()[holder[field.name]]
        return reply

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (piece := self._socket.recv(count - len(data))):
                raise ConnectionResetError
            data += piece
        return data
