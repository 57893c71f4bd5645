"""The clusters that the suite runs against, each described once for both brokers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

PROTOCOLS = ("classic", "consumer")

USER, PASSWORD = "admin", "suite-secret"
LOGIN = {
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": USER,
    "sasl.password": PASSWORD,
}

COMMON_SETTINGS = {
    # The suite takes these for granted.
    "num.partitions": "4",
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    # The two brokers' defaults differ.
    "group.initial.rebalance.delay.ms": "0",
    "broker.session.timeout.ms": "18000",
    "replica.lag.time.max.ms": "30000",
}

# The tests with whole parts that the suite's quick mode leaves out.
WITH_SLOW_PARTS = (
    *("0018", "0019", "0022", "0026", "0045", "0050", "0055", "0061"),
    *("0081", "0089", "0102", "0113", "0122", "0127", "0132", "0137"),
)


@dataclass(frozen=True)
class Setup:
    name: str
    nodes: int
    # A case is a test's number, or NUMBER-FUNCTION for one of its parts. None is every number.
    cases: tuple[str, ...] | None = None
    # `open` has no authorizer. With `super` the client is a super user, with `acls` it is bound by
    # ACLs that at first allow it everything, and with `login` it is a super user that logs in.
    access: Literal["open", "super", "acls", "login"] = "open"
    # The suite's quick mode sends less data, and leaves out the slow parts of some tests.
    is_quick: bool = True
    # The suite's name for the broker settings that a test needs.
    scenario: str = "default"
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def authorizes(self) -> bool:
        return self.access != "open"

    @property
    def super_users(self) -> list[str]:
        return [USER, "ANONYMOUS"] if self.access == "super" else [USER]


SETUPS = (
    Setup("one-node", 1),
    Setup("three-nodes", 3, access="super"),
    Setup(
        "slow-parts",
        3,
        WITH_SLOW_PARTS,
        access="super",
        is_quick=False,
        # 0102 and 0113 count on two members that start together to share the first rebalance.
        settings={"group.initial.rebalance.delay.ms": "3000"},
    ),
    Setup(
        "no-auto-create",
        3,
        ("0045", "0107", "0111"),
        is_quick=False,
        scenario="noautocreate",
        settings={"auto.create.topics.enable": "false"},
    ),
    Setup("acls", 1, ("0109", "0115", "0119"), access="acls", is_quick=False),
    Setup(
        "sasl",
        3,
        # The other parts of the last two are about share groups or unsigned tokens.
        (
            "0081",
            "0135-do_test",
            "0142-do_test_consumer",
            "0142-do_test_producer",
            "0142-do_test_txn_producer",
            "0142-do_test_reauth_failure",
        ),
        access="login",
        is_quick=False,
        settings={"connections.max.reauth.ms": "10000"},
    ),
)
