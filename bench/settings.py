"""What one invocation measures, and where."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    workloads: tuple[str, ...]
    brokers: tuple[str, ...]
    rounds: int
    duration_s: float
    jit_warm_up_s: float
    endurance_s: float
    # How long `idle` lets the nodes settle, and then how long it measures.
    idle_s: float
    # What `read`, `recovery`, `upkeep`, `seek`, `scrub` and `repair` write first.
    fill_bytes: int
    # For `compaction`.
    keys: int
    # Sealed ones, for `segments`.
    segments: int
    # The most that any one run writes.
    cap_bytes: int
    shards: int | None
    broker_cpu: int
    load_cpu: int
    first_port: int
    binaries: Path
    # Holds every broker's folder, and is deleted at the end.
    scratch: Path

    @property
    def both_cpus(self) -> tuple[int, int]:
        return self.broker_cpu, self.load_cpu
