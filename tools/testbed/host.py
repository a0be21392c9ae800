"""A node that is a set of namespaces on this machine's kernel."""

import os

from .node import Node
from .process import Argv, StrPath
from .switch import Switch


def _set_offloads(device: str, enabled: bool) -> list[str]:
    state = "on" if enabled else "off"
    # GRO is off on a new veth, and stays so: super-packets cross it whole without being rebuilt.
    return ["ethtool", "-K", device, "gso", state, "tso", state, "tx-udp-segmentation", state]


class Host(Node):
    """Shares the machine's files and pids; has its own network stack, hostname and /sys."""

    def __init__(self, switch: Switch, number: int) -> None:
        super().__init__(switch, "host", number)
        self._pid = switch.namespaces.add_host(self.name)
        self.create_interface()

    def delete_interface(self) -> None:
        self.run(["ip", "link", "delete", self.interface])

    def create_interface(self) -> None:
        self._offloads, self._lossy = True, False
        self._switch.ip(
            f"link add {self.port} type veth peer name {self.interface} netns {self._pid}")
        self._switch.attach(self.port)
        self.bring_up()

    def command(self, argv: Argv, cwd: StrPath | None = None) -> list[str]:
        folder = os.path.abspath(cwd or os.curdir)
        enter = self._switch.namespaces.enter(self._pid, "--uts", "--mount", f"--wdns={folder}")
        return [*enter, *(os.fspath(word) for word in argv)]

    def offloads(self, enabled: bool) -> None:
        """Lets super-packets cross the link whole, as on a new host, or has them segmented."""
        self._offloads = enabled
        self.run(_set_offloads(self.interface, enabled))
        self._update_port()

    def lose(self, probability: float) -> None:
        super().lose(probability)
        self._lossy = probability > 0
        self._update_port()

    def _update_port(self) -> None:
        # A super-packet would be lost or kept as one, so the switch splits it for a lossy host.
        self._switch.run(_set_offloads(self.port, self._offloads and not self._lossy))
