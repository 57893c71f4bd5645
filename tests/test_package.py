"""The Debian package, unpacked and not installed."""

import re
import shutil

import pytest

from tests.harness.broker import BINARY, Broker
from tests.harness.process import ROOT, run


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    package = run(ROOT / "packaging" / "debian" / "build.sh", BINARY.parent, folder).strip()
    run("dpkg-deb", "--extract", package, folder / "tree")
    assert "libc6" in run("dpkg-deb", "--field", package, "Depends")
    yield folder / "tree"
    shutil.rmtree(folder)


def test_the_services_command_takes_load(tree, tmp_path):
    unit = (tree / "lib/systemd/system/dhara.service").read_text()
    program, config = re.search(r"^ExecStart=/(\S+) serve --config /(\S+)$", unit, re.M).groups()
    broker = Broker(tmp_path, [tree / program])
    broker.flags += ["--config", tree / config, "--memory=128MiB"]
    try:
        broker.start()
        load = ["--workload=single", "--duration=1s", "--warm-up=0s", "--verify"]
        run(tree / "usr/bin/dhara-loadgen", "run", "--bootstrap", broker.address, *load)
        broker.stop()
    finally:
        broker.kill()


def test_every_example_in_the_configuration_is_valid(tree, tmp_path):
    text, count = re.subn(r"^#(?=\w)", "", (tree / "etc/dhara/dhara.toml").read_text(), flags=re.M)
    assert count > 10
    (tmp_path / "all.toml").write_text(text)
    run(tree / "usr/bin/dhara", "tune", "plan", "--config", tmp_path / "all.toml")
