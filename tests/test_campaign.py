"""A short fault campaign, and what one leaves behind when it is killed. These tests need root."""

import mmap
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.harness.disk import DISK_BYTES, CachingDisk
from tests.harness.process import ROOT, run
from tests.harness.waiting import wait_until

COMMAND = (sys.executable, "-B", "-m", "campaign", "--seed=1")
# A run takes about a minute, and each of its recoveries may take another.
TIMEOUT_S = 900


def test_every_fault_takes_effect_and_nothing_is_lost(tmp_path):
    flags = ("--brisk", "--duration=0", f"--output={tmp_path}")

    done = subprocess.run(
        [*COMMAND, *flags], cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_S
    )

    assert done.returncode == 0, done.stdout
    summary = done.stdout[done.stdout.index("FAULT") :]
    work = re.findall(r"(\d+) (?:records|compacted|transactions|aborted|offsets)", summary)
    assert [int(count) > 0 for count in work] == [True] * 5, summary
    [folder] = tmp_path.iterdir()
    assert run("env", f"--chdir={ROOT}", *COMMAND, "--check", folder).strip() == summary.strip()


def test_a_power_cut_loses_a_direct_write_unless_it_was_flushed(tmp_path):
    disk, block = CachingDisk(tmp_path / "disk", DISK_BYTES), mmap.mmap(-1, 4096)
    disk.mount(is_new=True)
    try:
        file = os.open(disk.path / "file", os.O_CREAT | os.O_WRONLY | os.O_DIRECT)
        for byte, flags in [(b"a", os.RWF_SYNC), (b"b", os.RWF_DSYNC), (b"c", 0)]:
            block[:] = byte * len(block)
            os.pwritev(file, [block], 0, flags)
        os.close(file)
        disk.cut_power()
        disk.unmount()
        disk.mount(is_new=False)

        assert (disk.path / "file").read_bytes() == b"b" * len(block)
    finally:
        disk.unmount()


def descendants(pid):
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in file.read_text().split():
                yield from (child, *descendants(child))


def loop_devices(pid):
    """Each with the number of its present use, since another campaign may take it next."""
    names = re.findall(r"^/dev/(loop\d+) /run/disk", Path(f"/proc/{pid}/mounts").read_text(), re.M)
    files = [Path("/sys/block") / name / "diskseq" for name in names]
    return {file: file.read_text() for file in files}


def test_a_campaign_that_is_killed_leaves_nothing(tmp_path):
    def serving():
        return sum("is listening on" in log.read_text() for log in tmp_path.glob("*/node-*.log"))

    with subprocess.Popen([*COMMAND, f"--output={tmp_path}"], cwd=ROOT) as campaign:
        try:
            wait_until(lambda: campaign.poll() is not None or serving() == 4, "the nodes to serve")
            processes = list(descendants(campaign.pid))
            devices = loop_devices(processes[0])
        finally:
            campaign.kill()

    assert len(devices) == 8
    assert len(processes) >= 6
    wait_until(lambda: not any(map(is_running, processes)), "its processes to end")
    wait_until(
        lambda: all(file.read_text() != use for file, use in devices.items()),
        "its loop devices to be freed",
    )
    assert "/run/disk" not in Path("/proc/self/mounts").read_text()
    assert not os.path.exists("/run/netns/dhara-test-1-1")


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False
