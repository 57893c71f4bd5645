"""ACLs, quotas, users and logins, and the user whose rights any other scene may be played with."""

import re

from .. import login
from ..connection import Request
from ..episode import Episode
from .scene import Scene

ANY = 1
TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = 2, 3, 4, 5
MATCH, LITERAL, PREFIXED = 2, 3, 4
DENY, ALLOW = 2, 3
ALL, OPERATIONS = 2, range(3, 13)


def _acl(user: str, kind: int, name: str, pattern: int, operation: int, permission: int) -> dict:
    return {
        "ResourceType": kind,
        "ResourceName": "kafka-cluster" if kind == CLUSTER else name,
        "ResourcePatternType": LITERAL if kind == CLUSTER else pattern,
        "Principal": f"User:{user}",
        "Host": "*",
        "Operation": operation,
        "PermissionType": permission,
    }


def restrict(e: Episode) -> None:
    """Has half of the episode's requests come from a user with random rights."""
    user, acls = e.prefix + "user", []
    e.tell("AlterUserScramCredentials", Upsertions=[login.credential(user, 1)])
    for kind in (TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID):
        for operation in e.pick([], [ALL], e.some(OPERATIONS, 4), e.some(OPERATIONS, 8)):
            acls.append(_acl(user, kind, e.prefix, PREFIXED, operation, ALLOW))
    acls.append(_acl(user, TOPIC, e.name("b"), LITERAL, e.pick(ALL, *OPERATIONS), DENY))
    e.tell("CreateAcls", Creations=acls)
    e.user = user


class Acls(Scene):
    def play(self) -> None:
        self.e.play(25, {self.add: 3, self.describe: 3, self.delete: 2})

    def acl(self) -> dict:
        e = self.e
        return _acl(
            e.name(e.pick("ann", "bob")),
            e.pick(TOPIC, TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID, 6, 7),
            e.pick(e.name("a"), e.name("ab"), "*"),
            e.pick(LITERAL, PREFIXED),
            e.pick(ALL, 3, 4, 13, 14),
            e.pick(ALLOW, DENY),
        ) | {"Host": e.pick("*", "*", "10.0.0.1", "10.0.0.0/8", "host")}

    def filter(self) -> dict:
        e, acl = self.e, self.acl()
        return {
            "ResourceTypeFilter": e.pick(ANY, ANY, acl["ResourceType"]),
            "ResourceNameFilter": e.pick(None, acl["ResourceName"]),
            "PatternTypeFilter": e.pick(ANY, MATCH, acl["ResourcePatternType"]),
            "PrincipalFilter": e.pick(None, acl["Principal"]),
            "HostFilter": e.pick(None, None, acl["Host"]),
            "Operation": e.pick(ANY, ANY, acl["Operation"]),
            "PermissionType": e.pick(ANY, ANY, acl["PermissionType"]),
        }

    def add(self) -> None:
        self.e.ask("CreateAcls", Creations=[self.acl() for _ in range(self.e.pick(1, 4))])

    def describe(self) -> None:
        self.e.ask("DescribeAcls", **self.filter())

    def delete(self) -> None:
        self.e.ask("DeleteAcls", Filters=[self.filter() for _ in range(self.e.pick(1, 1, 2))])


class Quotas(Scene):
    def play(self) -> None:
        self.e.play(20, {self.alter: 1, self.describe: 1})

    def entity(self) -> list[dict]:
        """One part may be the default, but not both: that quota would bind later episodes."""
        e, kinds = self.e, self.e.some(["user", "client-id"])
        names = [e.name(e.pick("p", "q")), e.pick(None, e.name("r"))]
        return [{"EntityType": a, "EntityName": b} for a, b in zip(kinds, names, strict=False)]

    def alter(self) -> None:
        e, keys = self.e, ["producer_byte_rate", "consumer_byte_rate"]
        if e.chance(0.03):
            keys = ["request_percentage"]
        entries = [
            {
                "Entity": self.entity(),
                "Ops": [
                    {"Key": key, "Value": e.pick(1e9, 2e9), "Remove": e.chance(0.2)}
                    for key in e.some(keys)
                ],
            }
            for _ in range(e.pick(1, 2))
        ]
        e.ask("AlterClientQuotas", Entries=entries, ValidateOnly=e.chance(0.2))

    def describe(self) -> None:
        components = []
        for part in self.e.pick([], self.entity(), self.entity(), [{"EntityType": "ip"}]):
            name = self.e.pick(None, part.get("EntityName"))
            match = 0 if name else self.e.pick(1, 2)
            components.append({"EntityType": part["EntityType"], "MatchType": match, "Match": name})
        self.e.ask("DescribeClientQuotas", Components=components, Strict=self.e.chance(0.5))


class Users(Scene):
    def play(self) -> None:
        self.e.play(16, {self.alter: 1, self.describe: 1})

    def users(self) -> list[str]:
        return [self.e.name(it) for it in self.e.some(["ann", "bob", "cy"])]

    def alter(self) -> None:
        e, deletions, upsertions = self.e, [], []
        for user in self.users():
            for mechanism in e.some(login.MECHANISMS, 2 if e.chance(0.05) else 1):
                changes = e.pick(deletions, upsertions, upsertions)
                changes.append(login.credential(user, mechanism, e.pick(4096, 4097)))
        e.ask("AlterUserScramCredentials", Deletions=deletions, Upsertions=upsertions)

    def describe(self) -> None:
        users = self.e.pick(None, [{"Name": it} for it in self.users()])
        self.e.ask("DescribeUserScramCredentials", Users=users)


class Logins(Scene):
    def play(self) -> None:
        self.user = self.e.name("ann")
        for mechanism in login.MECHANISMS:
            upsertions = [login.credential(self.user, mechanism)]
            self.e.tell("AlterUserScramCredentials", Upsertions=upsertions)
        self.e.play(16, {self.log_in: 3, self.stray: 2})

    def say(self, api: str, version: int, *fields: dict) -> list[dict]:
        """Each broker may get fields of its own."""
        replies = []
        for connection, own in zip(self.connections, fields * 2, strict=False):
            request = Request.of(api, version, **own)
            connection.send(request)
            replies.append(connection.receive(request))
        self.e.transcript.append(str(request))
        self.e.judge(request, *map(_without_nonce, replies))
        return replies

    def log_in(self) -> None:
        e, self.connections = self.e, self.e.connect(for_login=True)
        mechanism, version = e.pick(*login.MECHANISMS.values()), e.version("SaslAuthenticate")
        flaw = e.pick(None, None, None, "user", "password", "greeting", "proof")
        user = e.name("none") if flaw == "user" else self.user
        self.say("SaslHandshake", 1, {"Mechanism": mechanism})
        greeting = e.pick(b"", b"n,,", b"\xff") if flaw == "greeting" else login.greeting(user)
        replies = self.say("SaslAuthenticate", version, {"AuthBytes": greeting})
        if all(it["ErrorCode"] == "NONE" for it in replies):
            password = b"wrong" if flaw == "password" else login.PASSWORD
            proofs = [login.proof(user, mechanism, it["AuthBytes"], password) for it in replies]
            proofs = [it[: 9 if flaw == "proof" else None] for it in proofs]
            replies = self.say("SaslAuthenticate", version, *({"AuthBytes": it} for it in proofs))
        if all(it["ErrorCode"] != "NONE" for it in replies) or flaw is None:
            self.say("DescribeCluster", 0, {})

    def stray(self) -> None:
        """A request that is not the one due, or a mechanism that is not offered."""
        e, self.connections = self.e, self.e.connect(for_login=self.e.chance(0.7))
        mechanism = {"Mechanism": e.pick("SCRAM-SHA-256", "GSSAPI", "scram-sha-256", "")}
        greeting = {"AuthBytes": login.greeting(self.user)}
        requests = [("SaslHandshake", mechanism)] * 2 + [("SaslAuthenticate", greeting)]
        for api, fields in e.some([*requests, ("Metadata", {})], 2):
            version = e.version(api)
            self.say(api, version, fields)
            # Bare tokens would follow, and those are not requests.
            if (api, version) == ("SaslHandshake", 0):
                break


def _without_nonce(reply: dict) -> dict:
    if "AuthBytes" not in reply:
        return reply
    return reply | {"AuthBytes": re.sub(rb"^(r=client|v=)[^,]+", rb"\1", reply["AuthBytes"])}
