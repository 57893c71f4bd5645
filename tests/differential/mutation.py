"""Spoils one field of a valid request, or its frame."""

from copy import deepcopy
from dataclasses import replace
from random import Random

from . import aliases, schema
from .connection import Request

# Other values of these would have the outcome depend on a timer.
_TIMED = {"TimeoutMs", "MaxWaitMs", "RebalanceTimeoutMs", "TransactionTimeoutMs", "DurationFilter"}
# Kafka acts on a change of these in a later heartbeat, and which one is a matter of timing.
_TIMED |= {"SubscribedTopicRegex", "ServerAssignor"}
# The same version of no API is served by either.
_FAR_VERSION = 99


def mutated(request: Request, random: Random, names: list[str]) -> Request:
    """`names` are strings that might mean something in place of another."""
    body = deepcopy(request.body)
    places = list(schema.places(request.layout, body))
    places = [(field, holder) for field, holder in places if field.name not in _TIMED]
    if not places or random.random() < 0.03:
        flaws = [{"excess_bytes": -1}, {"excess_bytes": 3}]
        # A header that claims a late version must have its form.
        flaws += [{"claimed_version": _FAR_VERSION}] * request.layout.is_flexible
        return replace(request, **random.choice(flaws))
    field, holder = random.choice(places)
    value = holder[field.name]
    choices = [None] if field.is_nullable else []
    if field.is_array:
        choices += [[], *([[*value, deepcopy(random.choice(value))]] * 2 if value else [])]
        if value and not field.fields:
            choices += [[*value[1:], it] for it in _others(field, value[0], random, names)]
    else:
        choices += _others(field, value, random, names)
    if field.name == "Acks":
        choices = [-2, 2]
    holder[field.name] = random.choice([it for it in choices if it != value] or [value])
    return replace(request, body=body)


def _others(field: schema.Field, value: object, random: Random, names: list[str]) -> list:
    if kind := aliases.kind_of(field.name):
        none = {"uuid": schema.NIL, "string": "", "int64": -1}.get(field.kind, 0)
        return [none, aliases.UNKNOWN[kind]]
    if field.kind == "bool":
        return [not value]
    if field.kind == "float64":
        return [0.0, -1.0, value + 0.5, 1e30]
    if field.kind.startswith("int"):
        most = (1 << int(field.kind.removeprefix("int")) - 1) - 1
        return [it for it in (-2, -1, 0, value - 1, value + 1, most) if abs(it) <= most]
    if field.kind == "string":
        return ["", *random.sample(names, 2)]
    return {"bytes": [b""], "records": [b""], "uuid": [schema.NIL]}.get(field.kind, [])
