"""A simulated InfiniBand subnet: real OpenSM on ibsim. It has management traffic and no other."""

import dataclasses
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import process
from .namespaces import Namespaces
from .process import Argv

SM_KEY = 0x5A17
HOSTS = 3
_FIRST_GUID = 0x100000

# The second partition has the first two hosts, and a broadcast group that is nowhere the default.
PARTITIONS = f"""
Default=0x7fff, ipoib : ALL=full;
Second=0x0001, ipoib, mtu=3, sl=2, Q_Key=0x2b1b, TClass=8, FlowLabel=7 :
    {_FIRST_GUID + 0x11:#x}=full, {_FIRST_GUID + 0x21:#x}=full;
"""


def _topology(narrow_host: bool) -> str:
    names = ["manager", *(f"host{number}" for number in range(1, HOSTS + 1))]
    widths = [" w=1" if narrow_host and name == names[-1] else "" for name in names]
    switch = "".join(f'[{i + 1}] "{name}"[1]{widths[i]}\n' for i, name in enumerate(names))
    adapters = "".join(f'\ncaguid={_FIRST_GUID + 0x10 * i:#x}\nHca 1 "{name}"\n'
                       f'[1] "switch"[{i + 1}]{widths[i]}\n' for i, name in enumerate(names))
    return f'Switch 8 "switch"\n{switch}{adapters}'


def _preload() -> Path:
    return next(Path("/usr/lib").glob("**/umad2sim/libumad2sim.so"))


def _opensm() -> str:
    """./dev only unpacks Debian's, since to install it would start one on the real fabric."""
    unpacked = Path(__file__).resolve().parents[2] / "build/opensm/usr/sbin/opensm"
    return str(unpacked) if unpacked.exists() else "opensm"


class SubnetHost:
    """A machine with one port. ibsim has room for ten programs at once, killed ones included."""

    interface = "ibsim0:1"

    def __init__(self, namespaces: Namespaces, folder: Path, name: str, number: int) -> None:
        self.gid = f"fe80::10:{0x10 * number + 1:x}"
        self._namespaces = namespaces
        self._folder = folder / name
        self._folder.mkdir()
        self._env = {"SIM_HOST": name, "LD_PRELOAD": str(_preload()),
                     "VERBCAST_RUNTIME_DIR": str(self._folder / "run")}

    def _command(self, argv: Argv, env: Mapping[str, str] | None) -> list[str]:
        return self._namespaces.command(process.with_variables(argv, {**self._env, **(env or {})}))

    def popen(self, argv: Argv, env: Mapping[str, str] | None = None,
              **kwargs: Any) -> subprocess.Popen[Any]:
        return self._namespaces.popen(self._command(argv, env), cwd=self._folder, **kwargs)

    def run(self, argv: Argv, env: Mapping[str, str] | None = None,
            check: bool = True) -> subprocess.CompletedProcess[str]:
        return process.run(self._command(argv, env), check=check, cwd=self._folder)


@dataclasses.dataclass
class Membership:
    """What saquery prints of one port in one group."""

    port: str
    states: int
    fields: dict[str, int]


class Subnet:
    """Three hosts and a manager on one switch, in a network namespace of their own."""

    def __init__(self, partitions: str = PARTITIONS, mlids: int = 1024,
                 narrow_host: bool = False) -> None:
        """With `narrow_host`, the last host's link has one lane, and the others have four."""
        # In memory, as the /run of a real host is.
        self._scratch = tempfile.TemporaryDirectory(prefix="verbcast-subnet-", dir="/dev/shm")
        self._folder = Path(self._scratch.name)
        self._namespaces = Namespaces()
        try:
            self._manager = SubnetHost(self._namespaces, self._folder, "manager", 0)
            self.hosts = [SubnetHost(self._namespaces, self._folder, f"host{number}", number)
                          for number in range(1, HOSTS + 1)]
            (self._folder / "topology").write_text(_topology(narrow_host))
            (self._folder / "partitions").write_text(partitions)
            # Without QoS, OpenSM ignores a partition's service level.
            (self._folder / "options").write_text(f"sa_key {SM_KEY:#x}\nqos TRUE\n")
            self._namespaces.popen(
                self._namespaces.command(["ibsim", "-s", "-n", "-M", str(mlids), "topology"]),
                cwd=self._folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL)
            sockets = Path(f"/proc/{self._namespaces.pid}/net/unix")
            process.wait_until(lambda: "@sim:ctl" in sockets.read_text(), "ibsim")
            self.start_manager()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Subnet":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._namespaces.close()
        self._scratch.cleanup()

    def start_manager(self) -> None:
        """Starts OpenSM, which knows of no group but the broadcast groups."""
        log = self._folder / "opensm.log"
        log.write_text("")
        self.opensm = self._manager.popen(
            [_opensm(), "-F", self._folder / "options", "-P", self._folder / "partitions",
             "-f", log, "-d2"],
            {"OSM_TMP_DIR": str(self._folder), "OSM_CACHE_DIR": str(self._folder)},
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        process.wait_until(lambda: "SUBNET UP" in log.read_text(), "OpenSM")

    def stop_manager(self) -> None:
        self.opensm.terminate()
        self.opensm.wait(60)

    def _records(self, *arguments: str) -> list[dict[str, str]]:
        """At most three, since ibsim has no RMPP. The first host is in every partition."""
        output = self.hosts[0].run(["saquery", "-t", "30000", *arguments, "MCMR"]).stdout
        return [dict(re.findall(r"^\s*(\w+)\.\.+(\S+)$", record, re.MULTILINE))
                for record in output.split("MCMember Record dump:")[1:]]

    def groups(self) -> set[str]:
        """The MGIDs that OpenSM has, or three of them."""
        return {record["MGID"] for record in self._records()}

    def members(self, mgid: str) -> list[Membership]:
        return [Membership(record.pop("PortGid"), int(record["JoinState"], 0),
                           {name: int(value, 0) for name, value in record.items()
                            if name != "MGID"})
                for record in self._records("--smkey", str(SM_KEY), "--mgid", mgid)]

    def states(self, mgid: str) -> dict[str, int]:
        """The join state of each port in a group."""
        return {member.port: member.states for member in self.members(mgid)}
