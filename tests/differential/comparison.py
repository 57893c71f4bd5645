"""Finds the differences between two replies whose ids and times have been made alike.

It ignores only the wording of messages, the order of things that have names, and what other
episodes have left behind.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from .connection import CLOSED, SILENT, Request

ABSENT = "(absent)"
_WORDING = {"ErrorMessage", "BatchIndexErrorMessage", "Documentation"}
# The fields that tell an array's elements apart.
_NAMES = {
    *("Name", "Topic", "TopicName", "TopicId", "GroupId", "TransactionalId", "Key", "User"),
    *("PartitionIndex", "Partition", "PartitionId", "Index", "BatchIndex", "FirstOffset"),
    *("MemberId", "ProducerId", "NodeId", "BrokerId", "ApiKey", "Mechanism", "Entity"),
    *("ResourceType", "ResourceName", "PatternType", "Principal", "Operation", "PermissionType"),
    "EntityType",
}
_IN_ORDER = {"Records", "Synonyms"}
_EPISODE = re.compile(r"\bepisode\d+-")


@dataclass(frozen=True)
class Difference:
    request: Request
    # The names of the fields that lead to it, such as `Topics.Partitions.ErrorCode`. It is empty if
    # only one broker replied, and ends in `Mentions` if they list a thing unequally often.
    path: str
    kafka: object
    dhara: object
    # The names of the elements on the way, as one dictionary.
    at: dict
    # Each broker's structure that has the field.
    holders: tuple[dict, dict]
    replies: tuple[dict, dict]

    def __str__(self) -> str:
        where = f"{self.request.api} v{self.request.version} {self.path} {self.at}"
        return f"{where}: Kafka {self.kafka!r:.400}, Dhara {self.dhara!r:.400}"


def errors(reply: object) -> set[str]:
    """Every error in a reply, or NONE if there is none."""
    return set(_errors(reply)) - {"NONE"} or {"NONE"}


def has_repeat(value: object) -> bool:
    """Whether a request names something twice."""
    if isinstance(value, dict):
        return any(has_repeat(inner) for name, inner in value.items() if name not in _IN_ORDER)
    if not isinstance(value, list):
        return False
    names = [str(_name(it) or it if isinstance(it, dict) else it) for it in value]
    return len(set(names)) < len(names) or any(map(has_repeat, value))


def _errors(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from [inner] if name.endswith("ErrorCode") else _errors(inner)
    elif isinstance(value, list):
        for element in value:
            yield from _errors(element)


def differences(request: Request, kafka: dict, dhara: dict, episode: str) -> list[Difference]:
    """`episode` is the prefix of this episode's names."""

    def of_structures(ours: dict, theirs: dict, path: tuple, at: dict) -> Iterator[tuple]:
        has_other_error = ours.get("ErrorCode") != theirs.get("ErrorCode")
        for name in ["ErrorCode"] if has_other_error else ours:
            a, b = ours[name], theirs[name]
            if a == b or name in _WORDING:
                continue
            if isinstance(a, dict) and isinstance(b, dict):
                yield from of_structures(a, b, (*path, name), at)
            elif not (isinstance(a, list) and isinstance(b, list)):
                yield (*path, name), a, b, at, (ours, theirs)
            elif isinstance((a + b)[0], dict):
                yield from of_arrays(a, b, (*path, name), at, (ours, theirs))
            elif sorted(a) != sorted(b):
                yield (*path, name), sorted(a), sorted(b), at, (ours, theirs)

    def of_arrays(
        ours: list, theirs: list, path: tuple, at: dict, holders: tuple
    ) -> Iterator[tuple]:
        ours, theirs = (_by_name(it, path[-1] in _IN_ORDER, episode) for it in (ours, theirs))
        for key in ours | theirs:
            a, b, here = ours.get(key), theirs.get(key), at | dict(key)
            if not a or not b:
                yield path, a[0] if a else ABSENT, b[0] if b else ABSENT, here, holders
            elif len(a) != len(b):
                yield (*path, "Mentions"), len(a), len(b), here, (a[0], b[0])
            else:
                for pair in zip(a, b, strict=True):
                    yield from of_structures(*pair, path, here)

    replies = kafka, dhara
    if kafka != dhara and {kafka.get("ErrorCode"), dhara.get("ErrorCode")} & {CLOSED, SILENT}:
        outcomes = (" ".join(sorted(errors(it))) for it in (kafka, dhara))
        return [Difference(request, "", *outcomes, {}, replies, replies)]
    found = of_structures(kafka, dhara, (), {})
    return [Difference(request, ".".join(path), *rest, replies) for path, *rest in found]


def _by_name(elements: list[dict], is_in_order: bool, episode: str) -> dict[tuple, list[dict]]:
    named = defaultdict(list)
    for place, element in enumerate(elements):
        key = () if is_in_order else _name(element)
        if set(_EPISODE.findall(str(key))) - {episode}:
            continue
        same = named[key or (("Place", place),)]
        lists = [name for name, value in element.items() if isinstance(value, list)]
        # A topic's partitions may come in several runs.
        if same and len(element) == len(key) + 1 and lists:
            same[0] = same[0] | {lists[0]: same[0][lists[0]] + element[lists[0]]}
        else:
            same.append(element)
    return named


def _name(element: dict) -> tuple:
    name = {field: value for field, value in element.items() if field in _NAMES}
    if name.get("Name") or name.get("TopicName"):
        name.pop("TopicId", None)
    if "TransactionalId" in name:
        name.pop("ProducerId", None)
    if "Principal" in name:
        name["Host"] = element["Host"]
    if "Entity" in name:
        name["Entity"] = tuple(sorted(str(tuple(it.values())) for it in name["Entity"]))
    return tuple(name.items())
