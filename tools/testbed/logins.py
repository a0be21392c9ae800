"""A real sshd on each host of a cluster, and an account that may log in to all of them."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import process
from .host import Host
from .process import Argv

# ./dev only unpacks Debian's servers, since to install them would start them on this machine.
SERVERS = Path(__file__).resolve().parents[2] / "build/servers"
USER = "tester"


def as_user(argv: Argv) -> list[str]:
    """Runs a command as USER, who is our own user under another id, and has no privileges.

    A server that is root changes ids and groups, which the test bed's user namespace may not allow.
    """
    return ["unshare", "--map-user=4242", "--map-group=4242", *map(str, argv)]


def await_port(host: Host, port: int, server: subprocess.Popen[bytes], log: Path) -> None:
    def listens() -> bool:
        if server.poll() is not None:
            raise RuntimeError(f"a server on {host.name} has ended:\n{log.read_text()}")
        return bool(host.run(["ss", "-Hltn", f"sport = {port}"]).stdout)

    process.wait_until(listens, f"port {port} of {host.name}")


class Logins:
    """Plain `ssh NAME` works between the hosts, by name or by address. `folder` keeps its files.

    Each host has a folder of its own at the one path `disk`.
    """

    def __init__(self, hosts: Sequence[Host], folder: Path, quick: bool = True) -> None:
        """Unless `quick`, ssh makes its default key exchange, which takes more CPU time."""
        self.folder = folder
        self.home = folder / "home"
        self.disk = folder / "disk"
        self._servers: dict[Host, subprocess.Popen[bytes]] = {}
        (self.home / ".ssh").mkdir(parents=True)
        self.disk.mkdir()
        self._write_keys()
        (self.home / ".ssh/config").write_text(
            f"User {USER}\nHostKeyAlias cluster\n" + "KexAlgorithms curve25519-sha256\n" * quick)
        (self.home / ".ssh/config").chmod(0o600)
        (folder / "passwd").write_text(
            f"root:*:0:0::{self.home}:/bin/sh\n{USER}:*:4242:4242::{self.home}:/bin/sh\n")
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{each.ipv4} {each.name}\n" for each in hosts))
        for host in hosts:
            self.disk_of(host).mkdir()
            mounts = {folder / "passwd": "/etc/passwd", folder / "hosts": "/etc/hosts",
                      self.disk_of(host): str(self.disk)}
            host.run(["sh", "-ec", "\n".join(shlex.join(["mount", "--bind", str(source), target])
                                             for source, target in mounts.items())])

    def disk_of(self, host: Host) -> Path:
        """Where we see what that host has at `disk`."""
        return self.folder / host.name

    def serve(self, *hosts: Host, settings: Sequence[str] = ()) -> None:
        """Starts sshd there, with more lines for its configuration."""
        lines = [*settings, f"HostKey {self.folder}/host_key", "PidFile none", "StrictModes no",
                 "PasswordAuthentication no", "MaxStartups 200"]
        for host in hosts:
            host.run(["sh", "-c", "echo 22 > /proc/sys/net/ipv4/ip_unprivileged_port_start"])
            self._servers[host] = host.popen(as_user(
                [SERVERS / "usr/sbin/sshd", "-D", "-E", self._log_of(host), "-f", "/dev/null",
                 *(f"-o{line}" for line in lines)]), stdin=subprocess.DEVNULL)
        for host in hosts:
            await_port(host, 22, self._servers[host], self._log_of(host))

    def _log_of(self, host: Host) -> Path:
        return self.folder / f"sshd-{host.name}.log"

    def _write_keys(self) -> None:
        ssh = self.home / ".ssh"
        for key in (self.folder / "host_key", ssh / "id_ed25519"):
            process.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key])
        (ssh / "authorized_keys").write_text((ssh / "id_ed25519.pub").read_text())
        (ssh / "known_hosts").write_text("cluster " + (self.folder / "host_key.pub").read_text())
