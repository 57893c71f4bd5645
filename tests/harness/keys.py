"""Makes certificates and signed tokens with the `openssl` command."""

import json
import time
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from .process import run

RSA = ("-newkey", "rsa:2048")
EC = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
FOR_LOOPBACK = "subjectAltName=IP:127.0.0.1"
ISSUER, AUDIENCE = "https://issuer.example", "dhara"


def _new_file(folder: Path, suffix: str) -> Path:
    return folder / f"{uuid4().hex}.{suffix}"


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path

    def issue(self, subject: str, kind: tuple[str, ...] = EC, extension: str = "") -> "Identity":
        """Without an extension, OpenSSL before 3.2 makes a certificate of version 1."""
        request, certificate, key = (_new_file(self.key.parent, s) for s in ("csr", "crt", "key"))
        run("openssl", "req", *kind, "-nodes", "-subj", subject, "-keyout", key, "-out", request)
        flags = ["-CA", self.certificate, "-CAkey", self.key, "-set_serial", uuid4().int]
        if extension:
            flags += ["-extfile", request.with_suffix(".ext")]
            flags[-1].write_text(extension)
        run("openssl", "x509", "-req", "-in", request, *flags, "-out", certificate)
        return Identity(certificate, key)


def self_signed(folder: Path, subject: str, kind: tuple[str, ...], extension: str = "") -> Identity:
    certificate, key = _new_file(folder, "crt"), _new_file(folder, "key")
    flags = ["-subj", subject, *(["-addext", extension] if extension else [])]
    run("openssl", "req", "-x509", *kind, "-nodes", *flags, "-keyout", key, "-out", certificate)
    return Identity(certificate, key)


def _base64(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def _last_hex(output: str) -> bytes:
    return bytes.fromhex(output.rpartition("=")[2])


class TokenIssuer:
    """Signs JWTs by RS256. `jwks` is the file with its public key."""

    def __init__(self, folder: Path) -> None:
        self._key, self.jwks = _new_file(folder, "key"), _new_file(folder, "json")
        run("openssl", "genrsa", "-out", self._key, 2048)
        modulus = _last_hex(run("openssl", "rsa", "-in", self._key, "-noout", "-modulus"))
        key = {"kty": "RSA", "kid": "one", "use": "sig", "n": _base64(modulus), "e": "AQAB"}
        self.jwks.write_text(json.dumps({"keys": [key]}))

    def token(self, user: str, **changes: object) -> Path:
        """Gives a file, which is how Java's client takes a token."""
        now = int(time.time())
        claims = {"sub": user, "iss": ISSUER, "aud": AUDIENCE, "iat": now, "exp": now + 3600}
        parts = [{"alg": "RS256", "typ": "JWT", "kid": "one"}, claims | changes]
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        output = run("openssl", "dgst", "-sha256", "-hex", "-sign", self._key, stdin=signed)
        file = _new_file(self._key.parent, "jwt")
        file.write_text(f"{signed}.{_base64(_last_hex(output))}")
        return file
