"""The campaign's checker passes what a correct cluster may do, and catches each kind of fault."""

from dataclasses import replace
from itertools import count, islice

import pytest

from campaign import plan
from campaign.checker import judge
from campaign.history import (
    Acknowledged,
    Began,
    Broke,
    Commit,
    Finished,
    OffsetFetched,
    Read,
    Recovered,
    Sent,
    Stalled,
    Struck,
    Transaction,
    Trimming,
    Usage,
    decode,
    encode,
)
from campaign.workload import MEMBER_GROUPS, RETRY_S, TOMBSTONE_S, mark

LOG, OTHER, TABLE, EVENTS = "copies-0", "copies-1", "table-0", "events-0"
# In a history, lets that much time pass.
LONG = float(TOMBSTONE_S + RETRY_S)


def write(record, offset, partition=LOG, client="w", **details):
    """Acknowledged, unless it has no offset."""
    acks = [] if offset is None else [Acknowledged(client, partition, record, offset)]
    return [Sent(client, partition, record, **details), *acks]


def read(records, partition=LOG, start=0, committed=True, group=None, whole=False):
    """Takes a letter for each offset from 0, or `-` for one that it is not given."""
    given = {offset: record for offset, record in enumerate(records) if record != "-"}
    return [Read("r", partition, start, [*given], [*given.values()], committed, group, whole)]


def steps(name, *steps):
    return [Transaction(name, step) for step in steps]


def commit(offset, *, acknowledged=True, took_s=0.0):
    """`began` is relative, until `timed` sees it."""
    return [Commit("g", EVENTS, offset, -took_s, acknowledged)]


def fetch(offset, took_s=0.0):
    return [OffsetFetched("g", EVENTS, offset, -took_s)]


def timed(parts):
    clock, events = 0.0, []
    for part in parts:
        if isinstance(part, float):
            clock += part
            continue
        for event in part:
            clock += 0.01
            began = {"began": clock + event.began} if hasattr(event, "began") else {}
            events.append(replace(event, at=clock, **began))
    return events


def kinds(*parts, is_finished=True):
    events = timed([*parts, [Finished()] * is_finished])
    return {finding.kind for finding in judge(map(decode, map(encode, events))).findings}


def put(record, offset, key="k", **details):
    return write(record, offset, TABLE, key=key, **details)


def copy(record, offset, transaction):
    return write(record, offset, transaction=transaction, source="e")


ABC = write("a", 0) + write("b", 1) + write("c", 2)
UNPLACED = [Sent("w", LOG, "a"), Acknowledged("w", LOG, "a", None)]
# One transaction in two partitions, with a record after it in each.
OPEN = write("a", 0, transaction="t") + write("b", 0, OTHER, transaction="t")
AFTER = write("x", 2) + write("y", 2, OTHER)
ASKED = steps("t", "committing")
COMMITTED = steps("t", "committing", "committed")
ABORTED = steps("t", "aborted")
DELETED = put("a", 0) + put("t", 1, is_tombstone=True) + put("z", 2, key="other")
EVENT = write("e", 0, EVENTS)
READ_BY_GROUPS = [it for group in MEMBER_GROUPS for it in read("e", EVENTS, None, group=group)]
COPIED = copy("a", 0, "t") + COMMITTED

ALLOWED = {
    "all is read": [ABC, read("abc", whole=True)],
    "a reader is behind": [ABC, read("ab")],
    "a member starts in the middle": [ABC, read("--c", start=None)],
    "an unanswered write is there": [write("a", None), write("b", 1), read("ab", whole=True)],
    "an unanswered write is not": [write("a", None), write("b", 0), read("b", whole=True)],
    "an answer has no offset": [UNPLACED, read("a", whole=True)],
    "two writers interleave": [write("a", 1), write("b", 0, client="v"), read("ba")],
    "a trim": [ABC, [Trimming(LOG, 2)], read("--c", whole=True)],
    "a commit": [OPEN, COMMITTED, AFTER, read("a-x"), read("b-y", OTHER)],
    "an abort": [OPEN, ABORTED, AFTER, read("--x"), read("a-x", committed=False)],
    "an unanswered commit counts": [OPEN, ASKED, AFTER, read("a-x"), read("b-y", OTHER)],
    "an unanswered commit does not": [OPEN, ASKED, AFTER, read("--x"), read("--y", OTHER)],
    "a value is replaced": [put("a", 0), put("b", 1), read("-b", TABLE, whole=True)],
    "a value is deleted": [DELETED, read("-tz", TABLE)],
    "an old tombstone goes": [DELETED, LONG, read("--z", TABLE)],
    "a tombstone came and went unseen": [
        put("a", 0) + put("t", None, is_tombstone=True),
        read("", TABLE, whole=True),
    ],
    "an aborted value goes": [
        put("a", 0, transaction="t") + ABORTED,
        read("", TABLE, committed=False, whole=True),
    ],
    "no offset yet": [fetch(-1001)],
    "the last offset": [commit(5), commit(9), fetch(9)],
    "a lower offset is committed": [commit(9), commit(5), fetch(5)],
    "a commit during the fetch": [commit(5), 1.0, commit(9), fetch(5, took_s=0.5)],
    "a failed commit lands late": [commit(5, acknowledged=False), commit(9), fetch(5)],
    "a retried commit lands late": [LONG, commit(5, took_s=LONG), commit(9), fetch(5)],
    "one copy of two counts": [EVENT, READ_BY_GROUPS, COPIED, copy("b", 2, "u")],
    "a fault hits at its second try": [[Struck("kill", "1")] * 2, [Recovered(1, ["kill"])]],
}

CAUGHT = {
    "lost record": {
        "in the middle": [ABC, read("a-c")],
        "at the start": [ABC, read("-bc")],
        "at the end": [ABC, read("ab", whole=True)],
        "all of them": [ABC, read("", whole=True)],
        "with no offset": [UNPLACED, read("", whole=True)],
        "overwritten": [ABC, write("d", 2)],
        "only ever read": [write("a", None), read("a"), read("", whole=True)],
        "beyond a trim": [ABC, [Trimming(LOG, 1)], read("--c")],
        "before a trim": [ABC, read("--c"), [Trimming(LOG, 2)]],
        "aborted": [OPEN, ABORTED, AFTER, read("--x", committed=False)],
    },
    "repeated record": {
        "read twice": [ABC, read("abcc")],
        "acknowledged at its second place": [write("a", 1), read("a")],
    },
    "reordered records": {
        "in the log": [write("a", 1), write("b", 0)],
        "unanswered": [write("a", None), write("b", None), read("ba")],
        "in a fetch": [ABC, [Read("r", LOG, 0, [0, 2, 1], ["a", "c", "b"], True)]],
        "between fetches": [ABC, read("-bc", start=2)],
    },
    "invented record": {
        "never sent": [ABC, read("abcd")],
        "in another partition": [ABC, read("a", OTHER)],
    },
    "aborted read": {
        "aborted": [OPEN, ABORTED, read("a")],
        "after a failed commit": [OPEN, ASKED, ABORTED, read("a")],
        "never ended": [OPEN, read("a")],
        "before its commit": [OPEN, read("a"), COMMITTED],
    },
    "torn transaction": {
        "committed": [OPEN, COMMITTED, AFTER, read("a-x"), read("--y", OTHER)],
        "unanswered": [OPEN, ASKED, AFTER, read("a-x"), read("--y", OTHER)],
        "never seen": [copy("a", None, "t"), COMMITTED],
    },
    "repeated copy": {"twice": [COPIED, copy("b", 2, "u"), steps("u", "committing", "committed")]},
    "missing copy": {"aborted": [EVENT, READ_BY_GROUPS, copy("a", 0, "t"), ABORTED]},
    "skipped by a group": {"by one": [EVENT, COPIED, READ_BY_GROUPS[1:]]},
    "wrong committed offset": {
        "it goes back": [commit(5), commit(9), fetch(5)],
        "it vanishes": [commit(5), fetch(-1001)],
        "nobody committed it": [commit(5), fetch(7)],
        "not yet": [commit(5), fetch(9), commit(9)],
    },
    "wrong compaction": {
        "the latest value goes": [put("a", 0), put("b", 1), read("a", TABLE, whole=True)],
        "for another key": [put("a", 0), put("b", 1, key="other"), read("-b", TABLE)],
        "for an aborted value": [
            put("a", 0) + put("b", 1, transaction="t") + ABORTED,
            read("", TABLE, whole=True),
        ],
        "before it is replaced": [put("a", 0), read("", TABLE, whole=True), put("b", 1)],
        "a young tombstone goes": [DELETED, read("--z", TABLE)],
        "a deleted value is back": [DELETED, LONG, read("a-z", TABLE)],
    },
    "no recovery": {"a stall": [[Stalled("health")]]},
    "failure": {"a crash": [[Broke("node 1", "ended with -6")]]},
    "no effect": {"a miss": [[Struck("kill", "1")], [Recovered(1, [])]]},
}


@pytest.mark.parametrize("case", ALLOWED)
def test_it_allows(case):
    assert kinds(*ALLOWED[case]) == set()


@pytest.mark.parametrize(("kind", "case"), [(kind, it) for kind in CAUGHT for it in CAUGHT[kind]])
def test_it_catches(kind, case):
    assert kinds(*CAUGHT[kind][case]) == {kind}


def test_a_history_that_stops_short_does_not_pass():
    assert kinds(ABC, is_finished=False) == kinds(is_finished=False) == {"unfinished"}


def soak(rounds, **measures):
    level = {"memory_mib": 50, "descriptors": 100, "disk_mib": 60}
    usage = [
        Usage(1, **level | {name: at(number) for name, at in measures.items()})
        for number in range(rounds)
    ]
    return kinds([Began(1, True, "")], usage)


@pytest.mark.parametrize("measure", ["memory_mib", "descriptors", "disk_mib"])
def test_a_soak_tells_a_leak_from_warming_up_and_from_spikes(measure):
    assert soak(90, **{measure: lambda n: 50 + n / 2}) == {"growth"}
    assert soak(90, **{measure: lambda n: 50 + min(n, 30)}) == set()
    assert soak(90, **{measure: lambda n: 50 + n * (n % 5 == 0)}) == set()


def test_a_short_soak_shows_nothing():
    assert soak(10) == {"unfinished"}


def test_a_mark_changes_with_any_part_of_its_record():
    parts = [(b"n", b"k", b"v"), (b"m", b"k", b"v"), (b"n", b"j", b"v"), (b"n", b"k", b"w")]
    parts += [(b"n", b"k", b""), (b"n", b"k", None)]
    assert len({mark(*it) for it in parts}) == len(parts)


@pytest.mark.parametrize("line", ["", "[]", "{}", '{"event":"Sent"}', '{"event":"Fini'])
def test_a_line_that_is_no_event_is_refused(line):
    with pytest.raises(ValueError, match="not an event"):
        decode(line)


def test_a_newer_history_is_refused():
    with pytest.raises(ValueError, match="has version 2"):
        decode(encode(Began(1, False, "", version=2)))


@pytest.mark.parametrize("is_brisk", [False, True])
def test_a_seed_gives_one_plan_which_deals_every_fault_before_any_again(is_brisk):
    faults = list("abcdefghijk")

    def rounds(seed):
        return list(islice(plan.rounds(faults, seed, is_brisk), 50))

    assert rounds(1) == rounds(1) != rounds(2)
    dealt = [entry.fault for entries in rounds(1) for entry in entries]
    for start in islice(count(0, len(faults)), 3):
        assert sorted(dealt[start : start + len(faults)]) == sorted(faults)
