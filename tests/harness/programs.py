"""Builds the programs in `tests/programs/`, once a run, and gives the commands that start them.

Run as a module, it builds them all. Java's warnings are errors, so that is also its linter.
"""

import os
import sys
from functools import cache

from bench import kafka

from .process import ROOT, run

SOURCES = ROOT / "tests" / "programs"
BUILT = ROOT / ".cache" / "programs"
BUILD_TIMEOUT_S = 600

Command = tuple[object, ...]


@cache
def jvm() -> Command:
    """A JVM with Kafka's jars and our classes, tuned to start fast. Add a class to run."""
    classpath = f"{kafka.classpath()}{os.pathsep}{BUILT}"
    return (kafka.java(), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classpath)


@cache
def java() -> Command:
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
    run("javac", *flags, "-d", BUILT, SOURCES / "java" / "Client.java", timeout_s=BUILD_TIMEOUT_S)
    return (*jvm(), "Client")


@cache
def go() -> Command:
    binary = BUILT / "go-client"
    run("go", "build", "-C", SOURCES / "go", "-o", binary, timeout_s=BUILD_TIMEOUT_S)
    return (binary,)


def python() -> Command:
    return (sys.executable, SOURCES / "python" / "client.py")


if __name__ == "__main__":
    java()
    go()
