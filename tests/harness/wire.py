"""A bare Kafka client, for tests that must see each error code and retry nothing."""

import io
import socket
import struct
from contextlib import closing
from functools import cache
from random import Random

from .process import TIMEOUT_S
from .records import AN_HOUR_AGO_MS
from .segments import Batch, parse_batches

OFFSET_OUT_OF_RANGE = 1
MESSAGE_TOO_LARGE = 10
KAFKA_STORAGE_ERROR = 56

_PRODUCE, _FETCH, _CREATE_TOPICS, _DELETE_TOPICS = 0, 1, 19, 20
_CONSUMER_GROUP_DESCRIBE = 69
_TIMEOUT_MS = TIMEOUT_S * 500
# A batch's offset, length and leader epoch, which the broker may set.
_BROKERS_BYTES = 16


class RefusedError(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(f"the broker answered with error code {code}")
        self.code = code


class Connection:
    """One request at a time. A batch is its bytes from the magic on, and holds one record."""

    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)), TIMEOUT_S)

    def close(self) -> None:
        self._socket.close()

    def create_topic(self, topic: str, partitions: int, config: dict[str, str]) -> None:
        body = _pack("i", 1) + _string(topic) + _pack("ihii", partitions, -1, 0, len(config))
        body += b"".join(_string(name) + _string(value) for name, value in config.items())
        reply = self._call(_CREATE_TOPICS, 2, body + _pack("i?", _TIMEOUT_MS, False))
        _check(*_unpack(reply, f"4x 4x {len(_string(topic))}x h"))

    def delete_topic(self, topic: str) -> None:
        body = _pack("i", 1) + _string(topic) + _pack("i", _TIMEOUT_MS)
        reply = self._call(_DELETE_TOPICS, 1, body)
        _check(*_unpack(reply, f"4x 4x {len(_string(topic))}x h"))

    def produce(self, topic: str, partition: int, batch: bytes) -> int:
        """Writes with acks=all, and gives the offset."""
        records = _pack("qii", 0, len(batch) + 4, -1) + batch
        body = _pack("hhii", -1, -1, _TIMEOUT_MS, 1) + _string(topic)
        reply = self._call(_PRODUCE, 7, body + _pack("iii", 1, partition, len(records)) + records)
        code, offset = _unpack(reply, f"4x {len(_string(topic))}x 4x 4x h q")
        _check(code)
        return offset

    def read_all(self, topic: str, partition: int) -> list[bytes]:
        """Every batch, at the index of its offset."""
        batches: list[bytes] = []
        while True:
            records, end = self._fetch(topic, partition, len(batches))
            while len(records) >= _BROKERS_BYTES:
                offset, length = struct.unpack_from(">qi", records)
                if 12 + length > len(records):
                    break
                assert offset == len(batches)
                batches.append(records[_BROKERS_BYTES : 12 + length])
                records = records[12 + length :]
            if len(batches) == end:
                return batches

    def served_batches(self, topic: str, offset: int = 0) -> list[Batch]:
        """The headers of partition 0, from `offset` to its end."""
        batches: list[Batch] = []
        while True:
            records, end = self._fetch(topic, 0, offset)
            if offset == end:
                return batches
            batches += parse_batches(records, f"a fetch of {topic} from {offset}")
            assert batches[-1].offsets.stop > offset, f"a fetch from {offset} gave {batches[-1]}"
            offset = batches[-1].offsets.stop

    def group_epoch(self, group: str) -> int:
        """Asks a coordinator about a group of the new protocol, whose name is short."""
        name = bytes([len(group) + 1]) + group.encode()
        # A flexible request: its header and body end with no tags, and a length is one too high.
        reply = self._call(_CONSUMER_GROUP_DESCRIBE, 0, b"\0\2" + name + b"\0\0")
        _check(*_unpack(reply, "x 4x x h"))
        for _field in ("error message", "group", "state"):
            reply.read(max(*_unpack(reply, "B"), 1) - 1)
        return _unpack(reply, "i")[0]

    def _fetch(self, topic: str, partition: int, offset: int) -> tuple[bytes, int]:
        """Gives batches, unless `offset` is the high watermark, and that."""
        # A reply is empty if compaction has replaced the segment during its read.
        for _attempt in range(5):
            records, end = self._fetch_once(topic, partition, offset)
            if records or offset == end:
                return records, end
        raise AssertionError(f"nothing at {offset}, before {end}")

    def _fetch_once(self, topic: str, partition: int, offset: int) -> tuple[bytes, int]:
        body = _pack("iiiibi", -1, 0, 0, 1 << 20, 0, 1) + _string(topic)
        body += _pack("iiqqi", 1, partition, offset, -1, 1 << 20)
        reply = self._call(_FETCH, 6, body)
        code, end, aborted = _unpack(reply, f"4x 4x {len(_string(topic))}x 4x 4x h q 16x i")
        _check(code)
        assert aborted <= 0
        return reply.read(*_unpack(reply, "i")), end

    def _call(self, api: int, version: int, body: bytes) -> io.BytesIO:
        request = _pack("hhi", api, version, 0) + _string("tests") + body
        self._socket.sendall(_pack("i", len(request)) + request)
        (length,) = struct.unpack(">i", self._receive(4))
        return io.BytesIO(self._receive(length)[4:])

    def _receive(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            piece = self._socket.recv(count - len(data))
            if not piece:
                raise ConnectionResetError("the broker closed the connection")
            data += piece
        return bytes(data)


def served_batches(address: str, topic: str, offset: int = 0) -> list[Batch]:
    with closing(Connection(address)) as connection:
        return connection.served_batches(topic, offset)


@cache
def batch_of(value_bytes: int, seed: int, producer: tuple[int, int, int] = (-1, -1, -1)) -> bytes:
    """A batch of one record with a random value. `producer` is an id, an epoch and a sequence."""
    value = Random(seed).randbytes(value_bytes)
    record = b"\0\0\0" + _varint(-1) + _varint(len(value)) + value + b"\0"
    checked = _pack("hiqqqhii", 0, 0, AN_HOUR_AGO_MS, AN_HOUR_AGO_MS, *producer, 1)
    checked += _varint(len(record)) + record
    return _pack("bI", 2, crc32c(checked)) + checked


def _check(code: int) -> None:
    if code != 0:
        raise RefusedError(code)


def _pack(layout: str, *values: int) -> bytes:
    return struct.pack(f">{layout}", *values)


def _unpack(reply: io.BytesIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(f">{layout}", reply.read(struct.calcsize(f">{layout}")))


def _string(text: str) -> bytes:
    return _pack("h", len(text.encode())) + text.encode()


def _varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest >= 0x80:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [(crc >> 1) ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table


def crc32c(data: bytes) -> int:
    crc, table = 0xFFFFFFFF, _crc_table()
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF
