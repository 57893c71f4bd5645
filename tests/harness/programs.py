"""Builds the programs in `tests/programs/`, once a run, and gives the commands that start them.

Run as a module, it builds them all. Java's warnings are errors, so that is also its linter.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, wraps

from bench import kafka

from .process import ROOT, run

SOURCES = ROOT / "tests" / "programs"
BUILT = ROOT / ".cache" / "programs"
BUILD_TIMEOUT_S = 600
_QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"

Command = tuple[object, ...]


def _once(build: Callable[[], Command]) -> Callable[[], Command]:
    """Like `cache`, but a second thread waits for the first."""
    cached, lock = cache(build), threading.Lock()

    @wraps(build)
    def built() -> Command:
        with lock:
            return cached()

    return built


@_once
def jvm() -> Command:
    """A JVM with Kafka's jars and our classes, tuned to start fast. Add a class to run."""
    classpath = f"{kafka.classpath()}{os.pathsep}{BUILT}"
    return (kafka.java(), *kafka.QUICK_START, "-cp", classpath)


@_once
def _jvm_with_programs() -> Command:
    # `path` warns of jars that the manifests of Kafka's dependencies name and Maven leaves out.
    flags = (
        "-Xlint:all,-path",
        "-Werror",
        "-proc:none",
        "--release",
        "17",
        "-cp",
        kafka.classpath(),
    )
    run("javac", *flags, "-d", BUILT, *SOURCES.glob("java/*.java"), timeout_s=BUILD_TIMEOUT_S)
    return jvm()


def java_member() -> Command:
    return (*_jvm_with_programs(), "Member")


def java_tools() -> Command:
    return (*_jvm_with_programs(), _QUIET, "Tools")


def java_login() -> Command:
    return (*_jvm_with_programs(), _QUIET, "Login")


def java_streams() -> Command:
    return (*_jvm_with_programs(), "Sales")


def java_connect() -> Command:
    """A worker of Kafka Connect. Add its properties file."""
    return (*_jvm_with_programs(), _QUIET, "org.apache.kafka.connect.cli.ConnectDistributed")


@_once
def go() -> Command:
    binary = BUILT / "go-client"
    run("go", "build", "-C", SOURCES / "go", "-o", binary, timeout_s=BUILD_TIMEOUT_S)
    return (binary,)


def python() -> Command:
    return (sys.executable, SOURCES / "python" / "client.py")


def python_copier() -> Command:
    return (sys.executable, SOURCES / "python" / "copier.py")


def python_login() -> Command:
    """Add a library's name."""
    return (sys.executable, SOURCES / "python" / "login")


def python_member() -> Command:
    """Add a library's name."""
    return (sys.executable, SOURCES / "python" / "member")


@_once
def node_member() -> Command:
    """The copy of the lock file marks the packages as complete and current."""
    folder = SOURCES / "node"
    wanted = (folder / "package-lock.json").read_bytes()
    installed = folder / "node_modules" / "package-lock.json"
    if not installed.exists() or installed.read_bytes() != wanted:
        flags = ("--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund")
        run("npm", "ci", *flags, timeout_s=BUILD_TIMEOUT_S)
        installed.write_bytes(wanted)
    return ("node", folder / "member.js")


if __name__ == "__main__":
    java_tools()
    go()
    node_member()
