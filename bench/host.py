"""The machine: its cores, page cache and disk, and child processes that never outlive us."""

import contextlib
import json
import os
import platform
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from bench.errors import BenchError


def choose_cpus() -> tuple[int, int]:
    """A CPU for the broker and one for the load, on different cores if there are two."""
    broker, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("the broker and the load need a CPU each, but only one is allowed")
    apart = [cpu for cpu in others if _siblings(cpu) != _siblings(broker)]
    return broker, (apart or others)[0]


def _siblings(cpu: int) -> str:
    listed = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return listed.read_text() if listed.exists() else str(cpu)


def describe() -> dict[str, str]:
    return {
        "cpu": _proc_field(Path("/proc/cpuinfo"), "model name") or platform.machine(),
        "cpus": str(os.cpu_count()),
        "memory": f"{_kibibytes(Path('/proc/meminfo'), 'MemTotal') / 2**20:.0f} GiB",
        "kernel": platform.release(),
    }


def memory_mib(pid: int, field: str) -> float:
    """A process's `VmRSS` or `VmHWM`."""
    return _kibibytes(Path(f"/proc/{pid}/status"), field) / 1024


def cpu_seconds(pid: int) -> float:
    """What a process's threads have used, its io_uring workers among them."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def thread_cpu_seconds(pid: int, name: str) -> float:
    """Of a process's one thread of that name."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # Other threads come and go.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "comm").read_text().strip() == name:
                return int((thread / "schedstat").read_text().split()[0]) / 1e9
    raise BenchError(f"the broker has no thread named {name}")


def open_files(pid: int) -> int:
    """A process's descriptors, its sockets among them."""
    return len(os.listdir(f"/proc/{pid}/fd"))


def _kibibytes(path: Path, field: str) -> int:
    value = _proc_field(path, field)
    if value is None:
        raise BenchError(f"{path} has no {field}: the process has ended")
    return int(value.split()[0])


def _proc_field(path: Path, field: str) -> str | None:
    pairs = (line.partition(":") for line in path.read_text().splitlines())
    return next((value.strip() for name, _, value in pairs if name.strip() == field), None)


def free_ports(first: int, count: int) -> list[int]:
    """The first `count` ports from `first` on that loopback has free."""
    found: list[int] = []
    for port in range(first, first + 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            found.append(port)
        if len(found) == count:
            return found
    raise BenchError(f"too few ports are free from {first} on: pass another --first-port")


def fill_page_cache(data: Path) -> None:
    """Reads the segments under `data`.

    A virtual machine is slow to touch memory that has been free for long. Just after this and a
    drop, a cold read finds the same memory, however its broker wrote the data.
    """
    buffer = bytearray(1 << 20)
    for path in data.rglob("*.log"):
        with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def drop_page_cache(data: Path) -> None:
    """Empties the page cache. Without the privilege for that, evicts the files under `data`."""
    os.sync()
    try:
        Path("/proc/sys/vm/drop_caches").write_text("3")
    except OSError:
        for path in data.rglob("*"):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def pinned(cpus: Sequence[int], command: Sequence[str | Path]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cpus)), *map(str, command)]


def spawn(
    command: Sequence[str], output: IO[bytes] | None = None, stdin: int = subprocess.DEVNULL
) -> subprocess.Popen[str]:
    """Starts a child that Ctrl-C does not reach, so that we alone decide how it ends."""
    sink = subprocess.PIPE if output is None else output
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=sink,
        stderr=sink,
        text=True,
        start_new_session=True,
    )


@contextlib.contextmanager
def child(
    command: Sequence[str], stdin: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[str]]:
    """A child with piped output, killed if it is still running when the block ends."""
    with spawn(command, stdin=stdin) as process:
        try:
            yield process
        finally:
            process.kill()


def run(command: Sequence[str], what: str, timeout: float = 120) -> str:
    """Runs `command` to its end, and returns what it printed."""
    with child(command) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise BenchError(f"{what} took more than {timeout:.0f} s") from None
    if process.returncode != 0:
        raise BenchError(f"{what} failed: {(errors or output).strip()}")
    return output


def fio(cpu: int, folder: Path) -> dict[str, float]:
    """What the disk does with no broker in the way: sequential O_DIRECT, in MB/s."""
    file = folder / "fio.data"
    command = ["fio", "--name=disk", f"--filename={file}", "--size=3G", "--bs=1M", "--direct=1"]
    command += ["--ioengine=io_uring", "--iodepth=8", "--thread", "--output-format=json"]
    cases = {
        "durable write": ("write", "--sync=dsync"),
        "write": ("write", "--end_fsync=1"),
        "read": ("read", "--end_fsync=1"),
    }
    rates = {}
    try:
        for case, (mode, sync) in cases.items():
            if mode == "write":
                file.unlink(missing_ok=True)
            output = run(pinned([cpu], [*command, f"--rw={mode}", sync]), "fio")
            job = json.loads(output[output.index("{") :])["jobs"][0]
            rates[case] = job[mode]["bw_bytes"] / 1e6
    finally:
        file.unlink(missing_ok=True)
    return rates
