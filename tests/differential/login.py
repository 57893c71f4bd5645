"""The client's side of SCRAM, which differs for each broker by its nonce."""

import base64
import hashlib
import hmac

from .connection import Connection

# By their numbers in AlterUserScramCredentials.
MECHANISMS = {1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}
PASSWORD = b"secret"


def _hash(mechanism: str) -> str:
    return f"sha{mechanism[-3:]}"


def credential(user: str, mechanism: int, iterations: int = 4096) -> dict:
    salted = hashlib.pbkdf2_hmac(_hash(MECHANISMS[mechanism]), PASSWORD, b"salt", iterations)
    return {
        "Name": user,
        "Mechanism": mechanism,
        "Iterations": iterations,
        "Salt": b"salt",
        "SaltedPassword": salted,
    }


def greeting(user: str) -> bytes:
    return f"n,,n={user},r=client".encode()


def proof(user: str, mechanism: str, challenge: bytes, password: bytes = PASSWORD) -> bytes:
    name, given = _hash(mechanism), dict(it.split(b"=", 1) for it in challenge.split(b","))
    salted = hashlib.pbkdf2_hmac(name, password, base64.b64decode(given[b"s"]), int(given[b"i"]))
    key, last = hmac.digest(salted, b"Client Key", name), b"c=biws,r=" + given[b"r"]
    signed = b",".join([greeting(user).removeprefix(b"n,,"), challenge, last])
    signature = hmac.digest(hashlib.new(name, key).digest(), signed, name)
    hidden = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    return last + b",p=" + base64.b64encode(hidden)


def log_in(connection: Connection, user: str) -> None:
    connection.call("SaslHandshake", 1, Mechanism=MECHANISMS[1])
    challenge = connection.call("SaslAuthenticate", 2, AuthBytes=greeting(user))["AuthBytes"]
    done = connection.call("SaslAuthenticate", 2, AuthBytes=proof(user, MECHANISMS[1], challenge))
    assert done["ErrorCode"] == "NONE", done
