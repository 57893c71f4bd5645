"""What TLS, ACLs, quotas and idle connections cost."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import cases, host, loadgen
from bench.brokers import Broker, Dhara
from bench.results import Contender, Outcome
from bench.settings import Settings
from bench.workloads import (
    BUDGET_FLAGS,
    by_the_byte,
    confined_outcome,
    extent,
    fresh_topic,
    outcome_of,
    rate_figures,
)

TLS = "tls"
# These compare Dhara with itself.
OWN = ("acls", "quota", "crowd")
ALL = (TLS, *OWN)

ACLS = 10_000
QUOTA_BYTES = 20_000_000
CROWD = 5000
# Enough that the crowd is bounded by memory alone.
CROWD_DESCRIPTORS = 16_384


@dataclass
class Entrance:
    """A broker's second listener, as a target for the generator."""

    broker: Broker
    settings: Settings
    load_cpus: Sequence[int]
    address: str

    @classmethod
    def of(cls, broker: Broker) -> "Entrance":
        return cls(broker, broker.settings, broker.load_cpus, broker.second_address)

    def check_running(self) -> None:
        self.broker.check_running()


def certificate(settings: Settings) -> Path:
    """One file with a self-signed certificate for loopback, and its key."""
    path, key = settings.scratch / "broker.pem", settings.scratch / "broker.key"
    if not path.exists():
        command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1"
        command += " -addext subjectAltName=IP:127.0.0.1"
        pem = host.run([*command.split(), "-keyout", str(key)], "making a certificate")
        _write_privately(path, key.read_text() + pem)
    return path


def _write_privately(path: Path, text: str) -> None:
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def tls_flags(settings: Settings) -> list[str]:
    return ["--tls-ca", str(certificate(settings))]


def dhara_with_tls(settings: Settings, descriptors: int | None = None) -> Dhara:
    flags = ["--tls-cert", str(certificate(settings))]
    flags += BUDGET_FLAGS if descriptors else ()
    return Dhara(settings, flags, descriptors, second_scheme="SSL")


def bulk_over_tls(broker: Broker, contender: Contender) -> list[Outcome]:
    settings = broker.settings
    flags = ["--workload", "bulk", "--topic", fresh_topic(), "--keep-topic", *tls_flags(settings)]
    flags += loadgen.config_flags(contender.topic_configs)
    report = loadgen.run_cleanly(Entrance.of(broker), *flags, *extent(settings, settings.cap_bytes))
    return [outcome_of("bulk over TLS", by_the_byte(report, "produce"), report, Counter())]


def run(settings: Settings, name: str, round_number: int) -> list[Outcome]:
    if name == "quota":
        return _quota(settings)
    if name == "crowd":
        return [_crowd(settings, has_tls) for has_tls in (False, True)]
    outcomes = cases.in_turn((False, True), round_number, lambda case: _keyed(settings, case))
    cases.add_cost_ratio(*outcomes)
    return outcomes


def _keyed(settings: Settings, has_acls: bool) -> Outcome:
    """The load is anonymous, and the administrator logs in on the second listener."""
    password = settings.scratch / "password"
    _write_privately(password, os.urandom(16).hex())
    flags = ["--first-user", "admin", "--first-password-file", str(password)]
    flags += ["--authorize", "--set=super.users=User:admin"] if has_acls else []
    with Dhara(settings, flags, second_scheme="SASL_PLAINTEXT") as broker:
        admin, login = Entrance.of(broker), ["--user", "admin", "--password-file", str(password)]
        loadgen.launch(broker, address=admin.address, flags=login)
        if has_acls:
            loadgen.arrange(admin, "acls", *login, "--principal=User:ANONYMOUS", f"--count={ACLS}")
        limits = extent(settings, settings.cap_bytes)
        report = loadgen.run_cleanly(broker, "--workload", "keyed", *limits, "--keep-topic")
    line = f"keyed under {ACLS:,} ACLs" if has_acls else "keyed without --authorize"
    return outcome_of(line, rate_figures(report), report, Counter())


def _quota(settings: Settings) -> list[Outcome]:
    """Two shards, so that the connections of both must share it."""
    with Dhara(settings, shards=2) as broker:
        broker.cpus = settings.both_cpus
        loadgen.launch(broker)
        size = round(QUOTA_BYTES * 4 * settings.duration_s)
        read = ["--workload", "read", "--topic", fresh_topic(), "--bytes", str(size)]
        loadgen.run_cleanly(broker, *read, "--phase", "fill")
        loadgen.arrange(broker, "quota", "--rate", QUOTA_BYTES)
        write = ["--workload", "bulk", *extent(settings, settings.cap_bytes)]
        reports = {
            "produce": loadgen.run_cleanly(broker, *write),
            "fetch": loadgen.run_cleanly(broker, *read, "--phase", "read"),
        }
    outcomes = []
    for direction, report in reports.items():
        rate = report[direction]["megabytes_per_second"]
        figures = {"mb_per_s": rate, "quota_percent": 100 * 1e6 * rate / QUOTA_BYTES}
        outcomes.append(outcome_of(f"quota, {direction}", figures, report, Counter()))
    return outcomes


def _crowd(settings: Settings, has_tls: bool) -> Outcome:
    """`steady` connects once the crowd has."""
    with (
        dhara_with_tls(settings, CROWD_DESCRIPTORS)
        if has_tls
        else Dhara(settings, BUDGET_FLAGS, CROWD_DESCRIPTORS)
    ) as broker:
        loadgen.launch(broker)
        target: loadgen.Target = Entrance.of(broker) if has_tls else broker
        flags = tls_flags(settings) if has_tls else []
        with loadgen.crowding(target, *flags, "--connections", CROWD) as crowd:
            limits = extent(settings, settings.cap_bytes)
            report = loadgen.run_cleanly(target, "--workload", "steady", *flags, *limits)
            held = crowd.finish()["open"]
        peak = broker.memory_mib("VmHWM")
    line = f"steady beside {CROWD:,} idle connections" + (", over TLS" if has_tls else "")
    return confined_outcome(line, {"held_connections": held}, report, peak)
