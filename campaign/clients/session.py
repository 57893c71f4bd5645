"""What every client has: a name, a pace, librdkafka's settings, and a way to report."""

import os
import select
import sys
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from campaign.history import Event, encode
from campaign.workload import RETRY_S

TICK_S = 0.1
# How long a client waits in one call.
CALL_S = 3

Settings = dict[str, str | int | float | bool]


def _print(event: Event) -> None:
    sys.stdout.write(encode(event))
    sys.stdout.flush()


@dataclass(frozen=True)
class Session:
    # No two processes of a campaign have the same.
    name: str
    bootstrap: str
    random: Random
    note: Callable[[Event], None] = _print

    def settings(self) -> Settings:
        """Impatient, since a node that is cut off takes requests and never answers them."""
        debug = os.environ.get("CAMPAIGN_DEBUG")
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": self.name,
            "socket.timeout.ms": int(RETRY_S * 1000) + 500,
            "socket.connection.setup.timeout.ms": 2000,
            "reconnect.backoff.max.ms": 500,
            "retry.backoff.max.ms": 300,
            "topic.metadata.refresh.interval.ms": 2000,
            "metadata.max.age.ms": 900_000,
            **({"debug": debug} if debug else {"log_level": 5}),
        }

    def tick(self) -> bool:
        """Waits for the next turn, and says whether there is one."""
        is_dismissed, _, _ = select.select([sys.stdin], [], [], TICK_S)
        return not is_dismissed
