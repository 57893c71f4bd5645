"""Runs the README's quick start and the tutorial as they are written, on the default ports."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.harness.broker import BINARY, Log
from tests.harness.process import ROOT, TIMEOUT_S

PROMPT = "\x1e"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@contextmanager
def shell(script, folder, path, **streams):
    """Ends whatever the script has left running."""
    environment = os.environ | {"PATH": f"{path}:{os.environ['PATH']}", "LC_ALL": "C.UTF-8"}
    command = ["bash", "-euo", "pipefail", "-c", script]
    options = {"cwd": folder, "env": environment, "text": True, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **options, **streams) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(command, folder, path):
    for port in (9092, 9180):
        # Whatever else has the port must not be sent these commands.
        socket.create_server(("127.0.0.1", port)).close()
    with shell(command, folder, path, stderr=subprocess.PIPE) as broker:
        Log(broker.stderr).await_match("is listening on 127.0.0.1:9092")
        yield
        broker.terminate()
        broker.wait(TIMEOUT_S)
    shutil.rmtree(folder / "dhara-data")


def output_of(script, folder, path):
    with (folder / "output").open("w+") as output:
        with shell(script, folder, path, stdout=output, stderr=output) as process:
            status = process.wait(2 * TIMEOUT_S)
        output.seek(0)
        text = output.read()
    assert status == 0, text
    return text


def test_the_quick_start(tmp_path):
    """Its release build is the debug one here, since another would take much of CI's time."""
    cargo = tmp_path / "cargo"
    cargo.write_text(
        f'#!/bin/sh\n[ "$1 $2" = "run --release" ] && shift 2 &&\n'
        f'exec {shutil.which("cargo")} run --manifest-path {ROOT}/Cargo.toml "$@"\n'
    )
    cargo.chmod(0o755)
    (tmp_path / "target").mkdir()
    (tmp_path / "target" / "release").symlink_to(BINARY.parent)
    first, second = blocks("README.md", "sh")
    serve, test = first.splitlines()
    assert f"\nstep {test.partition('#')[0].strip()}\n" in (ROOT / ".ci" / "run").read_text()
    with serving(serve, tmp_path, tmp_path):
        text = output_of(second, tmp_path, tmp_path)
    assert text.splitlines().count("hello") == 2, text


def test_the_tutorial(tmp_path):
    """In what a command is shown to print, `…` is any text, and so is the width of a gap."""
    steps = re.findall(
        r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks("docs/tutorial.md", "console")), re.M
    )
    script = "".join(f"printf '{PROMPT}'\n{command}\n" for command, _ in steps)
    [serve] = blocks("docs/tutorial.md", "sh")
    with serving(serve, tmp_path, BINARY.parent):
        outputs = output_of(script, tmp_path, BINARY.parent).split(PROMPT)[1:]
    for (command, shown), output in zip(steps, outputs, strict=True):
        pattern = re.escape(re.sub(r"[ \t]+", " ", shown)).replace("…", ".*")
        if not re.fullmatch(pattern, re.sub(r"[ \t]+", " ", output)):
            pytest.fail(f"$ {command}\n{output}\nThe tutorial shows:\n{shown}")
