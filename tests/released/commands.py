"""What the two programs take: commands, flags, variables, and the keys of TOML files."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.harness.broker import BINARY, LOADGEN
from tests.harness.process import TIMEOUT_S, run

# No program knows it, and it sorts last.
STRANGER = "zzzz"


def flags() -> Iterator[tuple[str, str]]:
    for program in (BINARY, LOADGEN):
        yield from _flags_below(program, [])


def _flags_below(program: Path, words: list[str]) -> Iterator[tuple[str, str]]:
    heading = " ".join([program.name, *words])
    # So wide that no example is wrapped, to look like a flag.
    text = run("env", "COLUMNS=10000", program, *words, "-h")
    for title, body in re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", text, re.M):
        # An entry's help may go on in lines that are indented further.
        for number, entry in enumerate(re.findall(r"^ {2,6}(\S.*\n(?: {7}.*\n)*)", body, re.M), 1):
            if title == "Commands":
                if (command := entry.split()[0]) != "help":
                    yield heading, f"command {command}"
                    yield from _flags_below(program, [*words, command])
            elif title == "Arguments":
                yield from ((heading, it) for it in _spellings(f"argument {number}", "", entry))
            elif found := re.match(r"(?:(-\w), )?(--[\w-]+)([ [=]{1,2}<)?", entry):
                short, long, value = found.groups()
                takes = {None: "", " <": " VALUE"}.get(value, "[=VALUE]")
                yield from ((heading, it) for it in _spellings(long, takes, entry))
                if short:
                    yield heading, f"{long} as {short}"


def _spellings(name: str, takes: str, entry: str) -> Iterator[str]:
    yield name + takes
    notes = r"\[(env|alias|aliases|possible values): ([^]=]*)"
    for kind, items in re.findall(notes, " ".join(entry.split())):
        for item in items.split(", "):
            yield f"{name} {'takes' if kind == 'possible values' else 'as'} {item}"


def variables_and_keys(known: set[tuple[str, str]], scratch: Path) -> Iterator[tuple[str, str]]:
    """Tries the flags and the settings among `known`, since nothing lists the names that work."""
    options = [line for heading, line in known if heading == "dhara serve"]
    names = {found[1] for it in options if (found := re.match(r"--([\w-]+)", it))}
    names |= {line for heading, line in known if heading == "settings of a broker"}
    file = scratch / "probe.toml"

    def in_file(keys: list[str], *command: object) -> str:
        file.write_text("".join(f"{json.dumps(key)} = '?'\n" for key in keys))
        return _complaint([*command, file], {})

    def as_variables(variables: list[str]) -> str:
        file.write_text("")
        given = dict.fromkeys(variables, "?") | {"DHARA_CONFIG": str(file)}
        return _complaint([BINARY, "tune", "plan"], given)

    # Names that differ only in what joins their words are one.
    variables = {f"DHARA_{re.sub('[.-]', '_', it).upper()}": it for it in sorted(names)[::-1]}
    for variable in _known(sorted(variables), f"DHARA_{STRANGER.upper()}", as_variables):
        yield "variables", variable
    plan = (BINARY, "tune", "plan")
    keys = sorted(variables.values())
    for key in _known(keys, STRANGER, lambda tried: in_file(tried, *plan, "--config")):
        yield "keys of --config", key
    # Nothing is dialled before the workload has been read.
    workload = (LOADGEN, "run", "--bootstrap", "127.0.0.1:0", "--workload")
    for command in [(*plan, "--profile"), workload]:
        complaint = in_file([STRANGER], *command)
        for key in complaint.strip().partition(" are ")[2].split(", "):
            yield f"keys of {command[-1]}", key


def _known(names: list[str], stranger: str, complain: Callable[[list[str]], str]) -> list[str]:
    """Names are checked in order and before any value, so all pass if the stranger is refused."""
    while True:
        complaint = complain([*names, stranger])
        refused = re.search(r"""(?:unknown \w+ "|Kafka's )([\w.-]+)""", complaint)
        assert refused, complaint
        if refused[1] == stranger:
            return names
        names.remove(refused[1])


def _complaint(command: list[object], variables: dict[str, str]) -> str:
    done = subprocess.run(
        [*map(str, command)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert done.returncode == 1, done
    return done.stderr
