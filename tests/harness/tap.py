"""A relay that notes each connection's requests, to show what a client really sent."""

import socket
import struct
import threading
from contextlib import suppress
from typing import NamedTuple

PRODUCE, SASL_HANDSHAKE, SASL_AUTHENTICATE = 0, 17, 36


class Request(NamedTuple):
    key: int
    version: int
    client_id: bytes


class Tap:
    """For a listener without TLS. Set `target` before a client connects to `address`."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._connections: list[list[Request]] = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.target = ""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def connections(self, client_id: str) -> list[list[Request]]:
        """The requests with this id, by connection. Bare SASL tokens have no id."""
        wanted = client_id.encode()
        own = ([r for r in requests if r.client_id == wanted] for requests in self._connections)
        return [requests for requests in own if requests]

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        host, port = self.target.split(":")
        requests: list[Request] = []
        self._connections.append(requests)
        with client, socket.create_connection((host, int(port))) as broker:
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=_copy, args=(broker, client), daemon=True)
            replies.start()
            with suppress(OSError), client.makefile("rb") as stream:
                while size := stream.read(4):
                    frame = stream.read(int.from_bytes(size))
                    key, version, id_bytes = struct.unpack_from(">hh4xh", frame.ljust(10))
                    requests.append(Request(key, version, frame[10 : 10 + id_bytes]))
                    broker.sendall(size + frame)
            _hang_up(broker)
            replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
