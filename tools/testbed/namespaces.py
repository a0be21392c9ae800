"""The namespaces of a cluster, and the lifetime of what runs in them."""

import os
import subprocess
from typing import Any

from . import process
from .process import Argv


class Namespaces:
    """Fresh namespaces for a cluster's switch, inside which those of its hosts are made."""

    def __init__(self) -> None:
        privileged = os.geteuid() == 0
        self._enter_user = [] if privileged else ["--user", "--preserve-credentials"]
        self._holders: list[subprocess.Popen[str]] = []
        self._commands: set[subprocess.Popen[Any]] = set()
        self._closed = False
        self._reaper = process.start_service([
            "unshare", *([] if privileged else ["--map-root-user"]), "--net", "--ipc",
            *process.script("reaper.py"), os.readlink("/proc/self/ns/ipc")])

    @property
    def pid(self) -> int:
        """A process in the switch's namespaces."""
        return self._reaper.pid

    def enter(self, pid: int, *options: str) -> list[str]:
        """The argv prefix that executes a command beside one of the cluster's processes."""
        if self._closed:
            # By now the pid could be anybody's.
            raise RuntimeError("the cluster is closed")
        return ["nsenter", f"--target={pid}", *self._enter_user, "--net", "--ipc", *options, "--"]

    def command(self, argv: Argv) -> list[str]:
        """The argv that runs a command in the switch's namespaces."""
        return [*self.enter(self.pid), *(os.fspath(word) for word in argv)]

    def add_host(self, hostname: str) -> int:
        """Makes network, UTS and mount namespaces, and returns the process that holds them."""
        # Without a sysfs of its own, /sys/class/net would list the machine's interfaces.
        hold = 'hostname "$0" && mount -t sysfs sysfs /sys && echo ready && read -r _'
        holder = process.start_service(
            self.command(["unshare", "--net", "--uts", "--mount", "sh", "-c", hold, hostname]))
        self._holders.append(holder)
        return holder.pid

    def popen(self, argv: Argv, **kwargs: Any) -> subprocess.Popen[Any]:
        """Starts a command that close() ends, even if it has yet to enter the namespaces."""
        command = subprocess.Popen(argv, env=process.environment(), **kwargs)
        # Holding on to finished commands would keep their pipes open for the cluster's life.
        self._commands -= {old for old in list(self._commands) if old.returncode is not None}
        self._commands.add(command)
        return command

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for command in self._commands:
            command.kill()
        process.stop_service(self._reaper)
        for command in self._commands:
            command.wait()
        for holder in self._holders:
            holder.communicate()
