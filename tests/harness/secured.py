"""A broker that admits nobody without a login, and allows nothing without an ACL."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from . import keys
from .admin import Admin
from .broker import Broker
from .logins import Login
from .tap import Tap
from .tools import run_tool

ADMIN, PASSWORD = "admin", "first-secret"


class SecuredBroker(Broker):
    """`address` is its SASL_SSL listener. SASL_PLAINTEXT is reached through `tap`."""

    admin: Admin

    def __init__(self, folder: Path, tap: Tap, *, is_self_signed: bool) -> None:
        super().__init__(folder / "data")
        self.tap = tap
        self.authority = keys.self_signed(folder, "/CN=Test authority", keys.EC)
        self.issuer = keys.TokenIssuer(folder)
        if is_self_signed:
            own = keys.self_signed(folder, "/CN=broker", keys.RSA, keys.FOR_LOOPBACK)
        else:
            own = self.authority.issue("/CN=broker", keys.EC, keys.FOR_LOOPBACK)
        self.trusted = (own if is_self_signed else self.authority).certificate
        self._addresses: dict[str, str] = {}

        password = folder / "password"
        password.touch(0o600)
        password.write_text(f"{PASSWORD}\n")
        self._tool_config = folder / "admin.properties"
        self._tool_config.write_text(
            "security.protocol=SASL_SSL\n"
            "ssl.truststore.type=PEM\n"
            f"ssl.truststore.location={self.trusted}\n"
            "sasl.mechanism=SCRAM-SHA-256\n"
            "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required"
            f' username="{ADMIN}" password="{PASSWORD}";\n'
        )
        self.listen = "SASL_SSL://127.0.0.1:0"
        self.flags += [
            "--listen=SSL://127.0.0.1:0",
            "--listen=SASL_PLAINTEXT://127.0.0.1:0",
            f"--advertise=SASL_PLAINTEXT://{tap.address}",
            f"--tls-cert={own.certificate}",
            f"--tls-key={own.key}",
            f"--tls-client-ca={self.authority.certificate}",
            "--authorize",
            f"--first-user={ADMIN}",
            f"--first-password-file={password}",
            f"--set=super.users=User:{ADMIN}",
            f"--set=sasl.oauthbearer.jwks.endpoint.url={self.issuer.jwks.as_uri()}",
            f"--set=sasl.oauthbearer.expected.issuer={keys.ISSUER}",
            f"--set=sasl.oauthbearer.expected.audience={keys.AUDIENCE}",
            "--set=group.initial.rebalance.delay.ms=0",
        ]

    def await_listening(self) -> None:
        super().await_listening()
        found = re.findall(r" on (\S+) and advertised as (\w+)://", "".join(self.log.lines))
        self._addresses = {protocol: address for address, protocol in found}
        self.tap.target = self._addresses["SASL_PLAINTEXT"]
        self._addresses["SASL_PLAINTEXT"] = self.tap.address
        config = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.trusted),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": ADMIN,
            "sasl.password": PASSWORD,
        }
        self.admin = Admin(self.address, config)

    def login(self, protocol: str = "SASL_SSL", **details: object) -> Login:
        self._assert_running()
        return Login(self._addresses[protocol], protocol, self.trusted, **details)

    def enrol(self, user: str, mechanism: str, protocol: str = "SASL_SSL") -> Login:
        """Gives a new user the one credential that the mechanism needs."""
        if mechanism == "OAUTHBEARER":
            secret = {"token": self.issuer.token(user)}
        else:
            secret = {"password": f"secret-of-{user}"}
            stored = "SCRAM-SHA-512" if mechanism == "PLAIN" else mechanism
            self.admin.create_user(user, secret["password"], stored)
        return self.login(protocol, mechanism=mechanism, user=user, **secret)

    def create_topic_for(self, user: str, topic: str) -> None:
        """Only that user may write it, and read it as the group of the same name."""
        self.admin.create_topic(topic, 1)
        for operation, kind in [("WRITE", "TOPIC"), ("READ", "TOPIC"), ("READ", "GROUP")]:
            self.admin.allow(user, operation, kind, topic)

    def cli_flags(self, user: str = ADMIN, password: str = PASSWORD) -> list[object]:
        file = self.data_dir.parent / f"{uuid4().hex}.password"
        file.write_text(password)
        return ["--tls-ca", self.trusted, "--user", user, "--password-file", file]

    def run_as_admin(self, tool: str, *arguments: object) -> str:
        return run_tool(self, tool, "--command-config", self._tool_config, *arguments)


@contextmanager
def secured_broker(*flags: str, is_self_signed: bool = False) -> Iterator[SecuredBroker]:
    """Neither the broker nor its keys outlive the block."""
    with TemporaryDirectory(prefix="dhara-test-") as folder, closing(Tap()) as tap:
        broker = SecuredBroker(Path(folder), tap, is_self_signed=is_self_signed)
        broker.flags += flags
        try:
            broker.start()
            yield broker
            del broker.admin
            broker.stop()
        finally:
            broker.kill()
