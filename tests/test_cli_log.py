"""`dhara log dump` and `dhara log verify`."""

import hashlib
import json
import shutil

import pytest

from tests.harness.broker import Broker
from tests.harness.cli import Cli, lines

dhara = Cli()
VALUES = [f"value {n}" for n in range(30)]


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    """A folder whose last records are only in its journal."""
    broker = Broker(tmp_path_factory.mktemp("crashed"))
    broker.flags += ["--memory=64MiB"]
    try:
        for values in (VALUES[:20], VALUES[20:]):
            broker.start(shards=1)
            for at in range(0, len(values), 5):
                Cli(broker.address)("produce t", stdin=lines(values[at : at + 5]))
            assert "Stop it first" in dhara.error("log verify", broker.data_dir)
            (broker.stop if VALUES[0] in values else broker.kill)()
    finally:
        broker.kill()
    yield broker.data_dir
    shutil.rmtree(broker.data_dir)


@pytest.fixture
def folder(crashed, tmp_path):
    yield shutil.copytree(crashed, tmp_path / "data")
    shutil.rmtree(tmp_path / "data")


def fingerprint(folder):
    files = (it for it in folder.rglob("*") if it.is_file())
    return {it: hashlib.blake2b(it.read_bytes()).digest() for it in files}


def flip(file, position):
    data = bytearray(file.read_bytes())
    data[position] ^= 1
    file.write_bytes(data)


def segment(folder):
    [file] = folder.glob("partitions/t-0.*/*.log")
    return file


def test_every_acknowledged_record_is_shown_and_no_file_changes(folder):
    before = fingerprint(folder)
    assert [it["value"] for it in dhara.records("log dump", folder)] == VALUES
    assert [it["value"] for it in dhara.records("log dump", segment(folder))] == VALUES[:20]
    assert [it["offset"] for it in dhara.records("log dump --topic t -o 18 -n 3", folder)] == [
        18,
        19,
        20,
    ]
    assert [it["first_offset"] for it in dhara.records("log dump --batches", folder)] == [
        *range(0, 30, 5)
    ]
    verdict = dhara.json("log verify", folder)
    assert (verdict["whole"], verdict["records"]) == (True, 30)
    assert fingerprint(folder) == before


@pytest.mark.parametrize("byte", [7, 10, 70], ids=["offset", "length", "record"])
def test_a_flipped_bit_costs_one_batch(folder, byte):
    broker = Broker(folder)
    broker.flags += ["--memory=64MiB"]
    broker.start(shards=1)
    broker.stop()
    position = dhara.records("log dump --batches", folder)[0]["bytes"]
    flip(segment(folder), position + byte)
    [damage] = dhara.json("log verify", folder, status=3)["damage"]
    assert (damage["position"], damage["first_offset"], damage["last_offset"]) == (position, 5, 9)
    done = dhara.run("log dump --json", folder, status=3)
    assert [json.loads(it)["value"] for it in done.stdout.splitlines()] == VALUES[:5] + VALUES[10:]
    assert b"Offsets 5 to 9" in done.stderr


def blank(folder, pattern):
    [file] = folder.glob(pattern)
    file.write_bytes(bytes(file.stat().st_size))
    return file.name


@pytest.mark.parametrize("pattern", ["metadata/*.raft", "identity"])
def test_damage_that_would_refuse_a_start_is_found(folder, pattern):
    name = blank(folder, pattern)
    assert name in dhara.json("log verify", folder, status=3)["refusal"]


def test_a_damaged_checkpoint_is_found_and_refuses_a_start_only_with_its_mirror(folder):
    name = blank(folder, "journals/*.checkpoint")
    verdict = dhara.json("log verify", folder, status=3)
    [rebuilt] = verdict["rebuilt"]
    assert (name in rebuilt, verdict["records"], verdict["refusal"]) == (True, 30, None)
    blank(folder, "journals/*.mirror")
    assert name in dhara.json("log verify", folder, status=3)["refusal"]


@pytest.mark.parametrize("name", ["00000000000000000000.log", "copy.log"])
def test_one_file_is_read_past_a_false_offset(folder, tmp_path, name):
    file = shutil.copy(segment(folder), tmp_path / name)
    flip(file, 3)
    verdict = dhara.json("log verify", file, status=3)
    assert (verdict["records"], verdict["damaged"]) == (15, 1)
    file.write_bytes(bytes(5000))
    assert "only zeroes" in dhara("log verify", file, status=3)


def test_a_wrong_path_or_topic_is_an_error(folder):
    assert "is no data folder" in dhara.error("log verify", folder / "journals")
    assert "No such file" in dhara.error("log dump", folder / "missing")
    assert 'no records of topic "u"' in dhara.error("log dump --topic u", folder)
