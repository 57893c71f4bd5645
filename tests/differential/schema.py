"""Encodes and decodes any Kafka message at any version, by the schemas in Kafka's own jar."""

import io
import json
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from uuid import UUID
from zipfile import ZipFile

from bench import kafka
from tests.harness.process import run

from . import batches

NIL = UUID(int=0)
NUMBERS = {
    kind: struct.Struct(f">{layout}")
    for kind, layout in {
        "bool": "?",
        "int8": "b",
        "int16": "h",
        "uint16": "H",
        "int32": "i",
        "int64": "q",
        "float64": "d",
    }.items()
}
_EMPTY = {"bool": False, "string": "", "bytes": b"", "records": None, "uuid": NIL}


@dataclass(frozen=True)
class Field:
    """One version of a field. Its `kind` is that of its elements, if it is an array."""

    name: str
    kind: str
    is_array: bool = False
    is_nullable: bool = False
    is_flexible: bool = False
    tag: int | None = None
    default: object = None
    # Only a structure has these.
    fields: tuple["Field", ...] = ()


def _jar() -> Path:
    return Path(kafka.classpath()).with_name(f"kafka-clients-{kafka.version()}.jar")


@cache
def _specifications() -> dict[str, dict]:
    with ZipFile(_jar()) as archive:
        names = [name for name in archive.namelist() if re.match(r"common/message/.*json", name)]
        texts = [re.sub(r"(?m)^\s*//.*", "", archive.read(name).decode()) for name in names]
    return {found["name"]: found for found in map(json.loads, texts)}


@cache
def api_keys() -> dict[str, int]:
    requests = [it for it in _specifications().values() if it["type"] == "request"]
    return {it["name"].removesuffix("Request"): it["apiKey"] for it in requests}


@cache
def error_names() -> dict[int, str]:
    """Kafka declares its errors in the order of their codes."""
    declared = run("javap", "-cp", _jar(), "org.apache.kafka.common.protocol.Errors")
    names = dict(enumerate(re.findall(r"Errors ([A-Z_]+);", declared), start=-1))
    assert (names[0], names[127]) == ("NONE", "VOTER_NOT_FOUND")
    return names


def _includes(versions: str, version: int) -> bool:
    if versions == "none":
        return False
    first, _, last = versions.rstrip("+").partition("-")
    return int(first) <= version and (versions.endswith("+") or version <= int(last or first))


@cache
def message(name: str, version: int) -> Field:
    specification = _specifications()[name]
    shared = {it["name"]: it["fields"] for it in specification.get("commonStructs", [])}
    is_flexible = _includes(specification["flexibleVersions"], version)

    def fields(written: list[dict]) -> tuple[Field, ...]:
        return tuple(field(it) for it in written if _includes(it["versions"], version))

    def field(written: dict) -> Field:
        kind, is_array = written["type"].removeprefix("[]"), written["type"].startswith("[]")
        is_nullable = _includes(written.get("nullableVersions", "none"), version)
        is_tagged = _includes(written.get("taggedVersions", "none"), version)
        return Field(
            name=written["name"][0].upper() + written["name"][1:],
            kind=kind,
            is_array=is_array,
            is_nullable=is_nullable,
            is_flexible=is_flexible and written.get("flexibleVersions") != "none",
            tag=int(written["tag"]) if is_tagged else None,
            default=_default(kind, is_array, is_nullable, written.get("default")),
            fields=fields(written.get("fields", shared.get(kind, []))),
        )

    return Field(name, name, is_flexible=is_flexible, fields=fields(specification["fields"]))


def _default(kind: str, is_array: bool, is_nullable: bool, written: object) -> object:
    if written == "null" and is_nullable:
        return None
    if is_array:
        return []
    if written in (None, "", "null"):
        return _EMPTY.get(kind, 0 if kind in NUMBERS else {})
    if kind == "bool":
        return str(written).lower() == "true"
    return int(str(written), 0) if kind in NUMBERS else written


def complete(field: Field, value: object) -> object:
    """A copy with exactly the version's fields. Those that are left out get their defaults."""
    if value is None:
        return (
            None if field.is_nullable or field.default is None else complete(field, field.default)
        )
    if field.is_array:
        return [_complete_one(field, element) for element in value]
    return _complete_one(field, value)


def _complete_one(field: Field, value: object) -> object:
    if not field.fields:
        return value
    assert value.keys() <= _field_names(), f"no message has {value.keys() - _field_names()}"
    return {it.name: complete(it, value.get(it.name, it.default)) for it in field.fields}


@cache
def _field_names() -> set[str]:
    names = re.findall(r'"name": "(\w)(\w+)"', json.dumps(_specifications()))
    return {first.upper() + rest for first, rest in names}


def places(field: Field, value: dict) -> Iterator[tuple[Field, dict]]:
    """Every field of a structure at any depth, each with the structure that holds it."""
    for inner in field.fields:
        yield inner, value
        if inner.fields and (held := value[inner.name]):
            for element in held if inner.is_array else [held]:
                yield from places(inner, element)


def encode(field: Field, value: object) -> bytes:
    """Takes a value that is complete."""
    if field.is_array:
        elements = [_encode_one(field, element) for element in value or []]
        return _length(field, "int32", value) + b"".join(elements)
    if field.fields and field.is_nullable:
        return b"\xff" if value is None else b"\1" + _encode_one(field, value)
    return _encode_one(field, value)


def _encode_one(field: Field, value: object) -> bytes:
    if field.kind in NUMBERS:
        return NUMBERS[field.kind].pack(value)
    if field.kind == "uuid":
        return value.bytes
    if field.kind == "string":
        data = value if value is None else value.encode()
        return _length(field, "int16", data) + (data or b"")
    if field.kind in ("bytes", "records"):
        data = b"".join(map(batches.encode, value)) if isinstance(value, list) else value
        return _length(field, "int32", data) + (data or b"")
    data = b"".join(encode(it, value[it.name]) for it in field.fields if it.tag is None)
    if field.is_flexible:
        tagged = [it for it in field.fields if it.tag is not None]
        tagged = [it for it in tagged if value[it.name] != complete(it, it.default)]
        data += batches.unsigned(len(tagged))
        for it in sorted(tagged, key=lambda it: it.tag):
            body = encode(it, value[it.name])
            data += batches.unsigned(it.tag) + batches.unsigned(len(body)) + body
    return data


def _length(field: Field, kind: str, value: object) -> bytes:
    length = -1 if value is None else len(value)
    return batches.unsigned(length + 1) if field.is_flexible else NUMBERS[kind].pack(length)


def decode(field: Field, source: io.BytesIO) -> object:
    if field.is_array:
        count = _read_length(field, "int32", source)
        return None if count < 0 else [_decode_one(field, source) for _ in range(count)]
    if field.fields and field.is_nullable and _read_number("int8", source) < 0:
        return None
    return _decode_one(field, source)


def _decode_one(field: Field, source: io.BytesIO) -> object:
    if field.kind in NUMBERS:
        return _read_number(field.kind, source)
    if field.kind == "uuid":
        return UUID(bytes=source.read(16))
    if field.kind in ("string", "bytes", "records"):
        length = _read_length(field, "int16" if field.kind == "string" else "int32", source)
        if length < 0:
            return None
        data = source.read(length)
        return {"string": bytes.decode, "bytes": bytes, "records": batches.decode}[field.kind](data)
    value = {
        it.name: decode(it, source) if it.tag is None else complete(it, it.default)
        for it in field.fields
    }
    for _ in range(batches.read_unsigned(source) if field.is_flexible else 0):
        tag = batches.read_unsigned(source)
        body = io.BytesIO(source.read(batches.read_unsigned(source)))
        (tagged,) = (it for it in field.fields if it.tag == tag)
        value[tagged.name] = decode(tagged, body)
    return value


def _read_number(kind: str, source: io.BytesIO) -> int:
    return NUMBERS[kind].unpack(source.read(NUMBERS[kind].size))[0]


def _read_length(field: Field, kind: str, source: io.BytesIO) -> int:
    length = batches.read_unsigned(source) - 1 if field.is_flexible else _read_number(kind, source)
    assert length >= 0 or field.is_nullable, f"{field.name} is null, and may not be"
    return length
