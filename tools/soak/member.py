"""One running soak_member, and what it holds."""

import contextlib
import json
import select
import subprocess
from collections.abc import Iterator
from pathlib import Path

from testbed import Node

PROGRAMS = Path(__file__).resolve().parents[2] / "build/release/bin"
_PATIENCE = 60


class Failure(Exception):
    """The soak has found a fault."""


class Member:
    def __init__(self, node: Node, interface: str, seed: int, flaw: str = "") -> None:
        self.node, self.interface = node, interface
        self._process = node.popen([PROGRAMS / "soak_member", str(seed), flaw],
                                   {"VERBCAST_INTERFACE": interface},
                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._pid = self.ask()["pid"]

    def __str__(self) -> str:
        return f"the member on {self.interface} of {self.node.name}"

    def ask(self, command: str = "status") -> dict[str, int]:
        """Raises Failure if it has ended, or hangs."""
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(command.encode() + b"\n")
        except BrokenPipeError:
            pass  # It has said why.
        if not select.select([self._process.stdout], [], [], _PATIENCE)[0]:
            raise Failure(f"{self} hangs")
        line = self._process.stdout.readline().decode().strip()
        if not line.startswith("{"):
            raise Failure(f"{self} ended with status {self._process.wait()}: {line}")
        status: dict[str, int] = json.loads(line)
        return status

    def last_words(self) -> str:
        """Why it has failed, if it has and nobody has asked it since."""
        assert self._process.stdout
        words: bytes = self._process.stdout.read() if self._process.poll() == 1 else b""
        return words.decode().strip()

    def holdings(self) -> dict[str, int]:
        """Groups are those of its whole host, as the kernel has them."""
        listing = self.node.run(["sh", "-c", """
            ls /proc/$0/fd | wc -l
            wc -l </proc/$0/maps
            awk '/^VmRSS/ { print $2 }' /proc/$0/status
            ip maddress | grep -cE 'inet6? +(239|ff15)' || true
        """, str(self._pid)]).stdout
        names = ("descriptors", "mappings", "resident KiB", "groups")
        return {"heap KiB": self.ask()["heap"] // 1024,
                **dict(zip(names, map(int, listing.split()), strict=True))}

    def kill(self) -> None:
        self._signal("KILL")
        self._process.communicate()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._signal("STOP")
        try:
            yield
        finally:
            self._signal("CONT")

    def _signal(self, name: str) -> None:
        self.node.run(["sh", "-c", f"kill -{name} $0", str(self._pid)])
