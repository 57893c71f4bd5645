"""Network namespaces on one bridge, and cuts between them. All of it needs root."""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack

from .process import run

# The member that has the bridge.
CLIENTS = 100
# A frame for this address leaves, and nobody takes it: to the sender, that is silence.
_NOBODY = "02:00:00:00:00:ff"


def host(member: int) -> str:
    return f"10.77.0.{member}"


class Network:
    """A namespace for each node, and one for the clients. None has a way out.

    With `is_client`, the clients' namespace is this process's own, which must be a new one.
    """

    def __init__(self, nodes: Iterable[int], cleanup: ExitStack, is_client: bool = False) -> None:
        for member in (CLIENTS, *nodes):
            name = self._name(member)
            if member == CLIENTS and is_client:
                assert "default" not in run("ip", "route"), "this namespace has a way out"
                run("ip", "netns", "attach", name, os.getpid())
            else:
                run("ip", "netns", "add", name)
            cleanup.callback(run, "ip", "netns", "delete", name)
            if member == CLIENTS:
                # Otherwise a bridge has its lowest port's address, and changes it with the ports.
                self._ip(CLIENTS, "link add net address 02:00:00:00:00:01 type bridge")
            else:
                self._ip(CLIENTS, f"link add to{member} type veth peer net netns {name}")
                self.plug(member)
            self._ip(member, f"address add {host(member)}/24 dev net")
            self._ip(member, "link set net up")
            self._ip(member, "link set lo up")

    def inside(self, member: int) -> list[str]:
        """A command's prefix. `ip netns exec` would also copy the mounts, and keep them busy."""
        return ["nsenter", f"--net=/run/netns/{self._name(member)}"]

    def cut(self, sender: int, receiver: int) -> None:
        neighbour = f"{host(receiver)} lladdr {_NOBODY} dev net nud permanent"
        self._ip(sender, f"neighbour replace {neighbour}")

    def heal(self, sender: int, receiver: int) -> None:
        self._ip(sender, f"neighbour flush to {host(receiver)} dev net nud permanent")

    def unplug(self, node: int) -> None:
        self._ip(CLIENTS, f"link set to{node} nomaster")

    def plug(self, node: int) -> None:
        self._ip(CLIENTS, f"link set to{node} master net up")

    def is_unanswered(self, sender: int, receiver: int) -> bool:
        """Whether some TCP segment is being sent again, or some connection waits to open."""
        sockets = run(*self.inside(sender), "ss", "-Htno", "dst", host(receiver))
        return re.search(r"SYN-SENT|timer:\(on,[^,]*,[1-9]", sockets) is not None

    def has_unread_bytes(self, member: int) -> bool:
        sockets = run(*self.inside(member), "ss", "-Htn").splitlines()
        return any(line.split()[1] != "0" for line in sockets)

    def _name(self, member: int) -> str:
        return f"dhara-test-{os.getpid()}-{member}"

    def _ip(self, member: int, command: str) -> None:
        run("ip", "-n", self._name(member), *command.split())
