"""The names that scripts, clients and dashboards depend on, as today's programs show them.

A promise is a heading and a line under it. `surface.txt` has all that were ever recorded.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.broker import Broker

from . import commands, folders, outputs, ports, settings

RECORD = folders.HERE / "surface.txt"
PREFACE = "# Written by `python -m tests.released record`. A line that was released never goes.\n"

Promise = tuple[str, str]


def recorded() -> set[Promise]:
    sections = RECORD.read_text().removeprefix(PREFACE).strip().split("\n\n")
    split = (section.splitlines() for section in sections if section)
    return {(heading.strip("[]"), line) for heading, *lines in split for line in lines}


def observed() -> set[Promise]:
    with TemporaryDirectory(prefix="dhara-test-") as name, ThreadPoolExecutor(8) as pool:
        scratch = Path(name)
        of_cluster = pool.submit(list, outputs.of_cluster())
        # It has topics, groups, users and the rest, so that no list in an output is empty.
        folders.unpack(3, scratch / "data")
        with folders.running(Broker(scratch / "data")) as broker:
            of_tools = [pool.submit(list, it) for it in outputs.of_tools(broker, scratch)]
            found = {*commands.flags(), *outputs.of_client_commands(broker), *_settings(broker)}
            found |= {*ports.api_versions(broker), *ports.routes(broker), *ports.metrics(broker)}
            found |= {*commands.variables_and_keys(found, scratch)}
            found.update(*(it.result() for it in [*of_tools, of_cluster]))
        return found | {*outputs.of_stopped_node(scratch / "data")}


def record() -> list[str]:
    """Only adds, so that recording can never excuse a loss. Gives what it added."""
    old, now = recorded(), observed()
    assert old <= now, "\n".join(["These are gone:", *listed(old - now)])
    sections = groupby(sorted(now), key=lambda promise: promise[0])
    lines = [line for heading, own in sections for line in ["", f"[{heading}]", *_lines(own)]]
    RECORD.write_text(PREFACE + "\n".join(lines) + "\n")
    return listed(now - old)


def listed(promises: Iterable[Promise]) -> list[str]:
    return [f"[{heading}] {line}" for heading, line in sorted(promises)]


def _lines(promises: Iterable[Promise]) -> list[str]:
    return [line for _, line in promises]


def _settings(broker: Broker) -> Iterator[Promise]:
    for kind, name in [("broker", "1"), ("topic", "events"), ("group", "billing")]:
        for setting in settings.describe(broker.address, kind, name):
            yield f"settings of a {kind}", setting
