"""Builds the suite from the source in the `rdkafka-sys` crate, in a folder outside the checkout."""

import json
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from bench import kafka
from tests.harness.process import ROOT, run

BUILD_TIMEOUT_S = 3600
# For a quick start. Files of statistics are named by process ids, which our namespace reuses.
JVM_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

# Without these the suite still builds, and leaves tests or codecs out.
_NEEDED = {
    "WITH_RAPIDJSON": "rapidjson-dev",
    "WITH_SSL": "libssl-dev",
    "WITH_ZLIB": "zlib1g-dev",
    "WITH_ZSTD": "libzstd-dev",
}

# The scripts of Kafka's distribution that the suite calls. Maven has only their classes.
_SCRIPTS = {
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-run-class.sh": "",
}


@dataclass(frozen=True)
class Suite:
    # librdkafka's source, built in place.
    root: Path

    @property
    def tests(self) -> Path:
        return self.root / "tests"

    @property
    def runner(self) -> Path:
        return self.tests / "test-runner"

    @property
    def kafka_home(self) -> Path:
        return self.root / "kafka"

    @property
    def results(self) -> Path:
        return self.root.parent / "results"

    @property
    def library_path(self) -> str:
        return os.pathsep.join(str(self.root / folder) for folder in ("src", "src-cpp"))

    def lay_out(self, empty: Path) -> Path:
        """Gives a folder for a runner to work in, from which the tests' relative paths hold."""
        (empty / "tests").mkdir()
        for needed in ("src", "tests/fixtures", "tests/interceptor_test", "tests/java"):
            (empty / needed).symlink_to(self.root / needed)
        return empty / "tests"

    def cases(self) -> list[str]:
        """The numbers by which the runner selects tests. Most stand for one test."""
        return sorted({path.name[:4] for path in self.tests.glob("0???-*.c*")})


def built(work: Path) -> Suite:
    """Does whatever is not yet done. Nothing is optimised, since the tests mostly wait."""
    source = _crate_folder()
    suite = Suite(work / source.name / "librdkafka")
    if not suite.runner.exists():
        print(f"Building the suite in {suite.root}", flush=True)
        shutil.copytree(source / "librdkafka", suite.root, dirs_exist_ok=True)
        _configure(suite.root)
        for folder, target in ((suite.root, "libs"), (suite.tests, "build")):
            run("make", "-C", folder, f"-j{os.cpu_count()}", target, timeout_s=BUILD_TIMEOUT_S)
    _provide_kafka(suite)
    return suite


def _crate_folder() -> Path:
    flags = ("--locked", "--format-version=1", "--manifest-path", ROOT / "Cargo.toml")
    target = run("rustc", "--print=host-tuple").strip()
    listing = run("cargo", "metadata", *flags, "--filter-platform", target, timeout_s=600)
    [crate] = [p for p in json.loads(listing)["packages"] if p["name"] == "rdkafka-sys"]
    return Path(crate["manifest_path"]).parent


def _configure(root: Path) -> None:
    without = ("optimization", "debug-symbols", "curl", "gssapi")
    flags = (f"--disable-{name}" for name in without)
    run("env", "--chdir", root, "./configure", *flags, timeout_s=BUILD_TIMEOUT_S)
    found = (root / "config.h").read_text()
    if missing := [package for name, package in _NEEDED.items() if f"{name} 1" not in found]:
        (root / "config.cache").unlink(missing_ok=True)
        raise kafka.SetupError(f"the suite needs these Debian packages: {' '.join(missing)}")


def _provide_kafka(suite: Suite) -> None:
    """Writes the scripts, and compiles the Java producer that the suite brings."""
    folder = suite.kafka_home / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    java = shlex.join([kafka.java(), *JVM_FLAGS])
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    classpath = f'{shlex.quote(kafka.classpath())}:"$CLASSPATH"'
    for name, main_class in _SCRIPTS.items():
        text = f'#!/bin/sh\nexec {java} {quiet} -cp {classpath} {main_class} "$@"\n'
        script = folder / name
        if not script.exists() or script.read_text() != text:
            script.write_text(text)
            script.chmod(0o755)
    producer = suite.tests / "java" / "TransactionProducerCli.java"
    if not producer.with_suffix(".class").exists():
        run("javac", "-proc:none", "-cp", kafka.classpath(), producer, timeout_s=BUILD_TIMEOUT_S)
