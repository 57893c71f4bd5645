"""Apache Kafka's jars, and a Java that can run them.

The jars are fetched once, into `.cache/`. A folder there is either complete or absent.
"""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
POM = ROOT / "bench" / "kafka" / "pom.xml"
OLDEST_JAVA = 17
# For a JVM that ends before its optimising compiler would pay.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


class SetupError(Exception):
    """Something that Kafka needs is missing. The message gives the cure."""


def version() -> str:
    """The Kafka release that the POM names."""
    return POM.read_text().split("<kafka.version>")[1].split("<")[0]


def classpath() -> str:
    """A class path with Kafka's broker, clients and tools, fetched on first use."""
    digest = hashlib.sha256(POM.read_bytes()).hexdigest()[:8]
    jars = CACHE / f"kafka-{version()}-{digest}"
    if not jars.is_dir():
        _fetch(jars)
    return str(jars / "*")


@functools.cache
def java() -> str:
    """The `java` of JAVA_HOME if that is recent enough, else the newest one installed."""
    if home := os.environ.get("JAVA_HOME"):
        chosen = str(Path(home) / "bin" / "java")
        if java_release(chosen) >= OLDEST_JAVA:
            return chosen
    installed = [shutil.which("java"), *Path("/usr/lib/jvm").glob("*/bin/java")]
    paths = sorted({os.path.realpath(path) for path in installed if path})
    release, newest = max(((java_release(path), path) for path in paths), default=(0, ""))
    if release < OLDEST_JAVA:
        raise SetupError(f"Kafka needs Java {OLDEST_JAVA} or later: install it, or set JAVA_HOME")
    return newest


def java_release(path: str) -> int:
    """The major version of the `java` at `path`, or 0 if it does not run."""
    try:
        banner = subprocess.run([path, "-version"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.search(r'version "(\d+)', banner.stderr)
    return int(found[1]) if found else 0


def _fetch(jars: Path) -> None:
    if not shutil.which("mvn"):
        raise SetupError("Kafka's jars are fetched with Maven: install it, so that `mvn` runs")
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        partial = Path(scratch) / "jars"
        command = ["mvn", "--batch-mode", "--quiet", "--file", str(POM)]
        command += ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        maven = subprocess.run(command, capture_output=True, text=True)
        if maven.returncode != 0:
            raise SetupError(f"Maven could not fetch Kafka:\n{maven.stdout}{maven.stderr}")
        try:
            partial.rename(jars)
        except OSError:
            # Another process may have fetched them meanwhile.
            if not jars.is_dir():
                raise
