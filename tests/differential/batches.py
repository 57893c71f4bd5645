"""Record batches as dictionaries. What one leaves out is worked out, so any claim can be false."""

import gzip
import io
import struct

import lz4.frame
import zstandard
from kafka.codec import snappy_decode, snappy_encode
from kafka.record.util import calc_crc32c

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
CODEC_BITS, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0b111, 0b1000, 0b10000, 0b100000

_CODECS = {
    NONE: (bytes, bytes),
    GZIP: (lambda data: gzip.compress(data, mtime=0), gzip.decompress),
    SNAPPY: (snappy_encode, snappy_decode),
    LZ4: (lambda data: lz4.frame.compress(data, block_linked=False), lz4.frame.decompress),
    ZSTD: (zstandard.compress, lambda data: zstandard.decompress(data, 1 << 24)),
}
_UNCHECKED = struct.Struct(">qiibI")
_CHECKED = struct.Struct(">hiqqqhii")
_CHECKED_FIELDS = (
    "Attributes",
    "LastOffsetDelta",
    "BaseTimestamp",
    "MaxTimestamp",
    "ProducerId",
    "ProducerEpoch",
    "BaseSequence",
    "Count",
)
_BYTES_OUTSIDE_LENGTH = 12


def encode(batch: dict) -> bytes:
    """`Body` stands in for the encoded records, and `Cut` takes bytes off the end."""
    records = batch["Records"]
    times = [record["Timestamp"] for record in records] or [-1]
    batch = {
        "LastOffsetDelta": len(records) - 1,
        "BaseTimestamp": times[0],
        "MaxTimestamp": max(times),
        "ProducerId": -1,
        "ProducerEpoch": -1,
        "BaseSequence": -1,
        "Count": len(records),
    } | batch
    compress, _ = _CODECS.get(batch["Attributes"] & CODEC_BITS, _CODECS[NONE])
    body = b"".join(_record(it, index, batch["BaseTimestamp"]) for index, it in enumerate(records))
    checked = _CHECKED.pack(*(batch[name] for name in _CHECKED_FIELDS))
    checked += batch.get("Body", compress(body))
    whole = _UNCHECKED.pack(
        batch.get("BaseOffset", 0),
        _UNCHECKED.size + len(checked) - _BYTES_OUTSIDE_LENGTH,
        batch.get("LeaderEpoch", -1),
        batch.get("Magic", 2),
        batch.get("Crc", calc_crc32c(checked)),
    )
    whole += checked
    return whole[: len(whole) - batch.get("Cut", 0)]


def _record(record: dict, index: int, base_ms: int) -> bytes:
    body = b"\0" + _signed(record["Timestamp"] - base_ms) + _signed(record.get("Delta", index))
    body += _sized(record["Key"]) + _sized(record["Value"]) + _signed(len(record["Headers"]))
    body += b"".join(_sized(name) + _sized(value) for name, value in record["Headers"])
    return _sized(body)


def decode(data: bytes) -> list[dict]:
    """The whole batches. Every client drops the part of one with which Kafka may end a reply."""
    batches = []
    while len(data) >= _UNCHECKED.size:
        offset, length, epoch, magic, crc = _UNCHECKED.unpack_from(data)
        end = _BYTES_OUTSIDE_LENGTH + length
        if end > len(data):
            break
        checked, data = data[_UNCHECKED.size : end], data[end:]
        assert (magic, crc) == (2, calc_crc32c(checked)), f"the batch at {offset} is damaged"
        batch = dict(zip(_CHECKED_FIELDS, _CHECKED.unpack_from(checked), strict=True))
        _, decompress = _CODECS[batch["Attributes"] & CODEC_BITS]
        body = io.BytesIO(decompress(checked[_CHECKED.size :]))
        base_ms = batch.pop("BaseTimestamp")
        records = [_read_record(body, base_ms) for _ in range(batch["Count"])]
        batches.append({"BaseOffset": offset, "LeaderEpoch": epoch, **batch, "Records": records})
    return batches


def _read_record(source: io.BytesIO, base_ms: int) -> dict:
    body = io.BytesIO(_read_sized(source)[1:])
    return {
        "Timestamp": base_ms + _read_signed(body),
        "Delta": _read_signed(body),
        "Key": _read_sized(body),
        "Value": _read_sized(body),
        "Headers": tuple((_read_sized(body), _read_sized(body)) for _ in range(_read_signed(body))),
    }


def unsigned(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def read_unsigned(source: io.BytesIO) -> int:
    (byte,) = source.read(1)
    return byte if byte < 0x80 else byte & 0x7F | read_unsigned(source) << 7


def _signed(number: int) -> bytes:
    return unsigned((number << 1) ^ (number >> 63))


def _read_signed(source: io.BytesIO) -> int:
    number = read_unsigned(source)
    return (number >> 1) ^ -(number & 1)


def _sized(data: bytes | None) -> bytes:
    return _signed(-1) if data is None else _signed(len(data)) + data


def _read_sized(source: io.BytesIO) -> bytes | None:
    length = _read_signed(source)
    return None if length < 0 else source.read(length)
