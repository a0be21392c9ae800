"""A real Slurm on a cluster's hosts: munged, slurmctld, and slurmd on each compute node."""

import os
import subprocess
from collections.abc import Sequence

from . import process
from .host import Host
from .logins import SERVERS, USER, Logins, as_user, await_port
from .process import Argv


class Slurm:
    """Its daemons and its jobs run as the user of `logins`, whose host names it takes too."""

    def __init__(self, logins: Logins, controller: Host, nodes: Sequence[Host]) -> None:
        self._folder = folder = logins.folder / "slurm"
        folder.mkdir()
        plugins, = SERVERS.glob("usr/lib/*/slurm-wlm")
        self._variables = {"SLURM_CONF": str(folder / "slurm.conf"),
                           "LD_LIBRARY_PATH": str(plugins),
                           "PATH": f"{SERVERS}/usr/bin:{process.environment()['PATH']}"}
        # A socket's path must be short, so each host has a /run of its own.
        for host in (controller, *nodes):
            host.run(["sh", "-ec", "mount -t tmpfs tmpfs /run; mkdir /run/munge /run/slurm"])
        settings = {
            "ClusterName": "testbed", "SlurmctldHost": controller.name, "PluginDir": plugins,
            "SlurmUser": USER, "SlurmdUser": USER, "StateSaveLocation": "/run/slurm",
            "SlurmdSpoolDir": "/run/slurm", "SlurmctldPidFile": "/run/slurmctld.pid",
            "SlurmdPidFile": "/run/slurmd.pid", "ProctrackType": "proctrack/pgid",
            "SelectType": "select/cons_tres", "SelectTypeParameters": "CR_Core_Memory",
            "SlurmdParameters": "config_overrides", "MailProg": "/bin/true",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
            "NodeName": ",".join(each.name for each in nodes) + " CPUs=2 RealMemory=1000",
            "PartitionName": "all Nodes=ALL Default=YES"}
        (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        # Nothing here uses cgroups, but slurmd would look for their mount to choose a plugin.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)

        for host in (controller, *nodes):
            host.run(self.command([
                SERVERS / "usr/sbin/munged", "--force", f"--key-file={folder}/munge.key",
                "--log-file=/run/munge/log", "--seed-file=/run/munge/seed"]))
        self._start([controller], 6817, ["slurmctld-wlm"])
        self._start(nodes, 6818, ["slurmd-wlm", "-d", f"{SERVERS}/usr/sbin/slurmstepd-wlm"])
        idle = self.command(["sinfo", "--noheader", "--Node", "--format=%T"])
        process.wait_until(lambda: controller.run(idle).stdout == "idle\n" * len(nodes),
                           "Slurm's nodes")

    def command(self, argv: Argv) -> list[str]:
        """For a host of the cluster: the command as Slurm's user, who finds srun and its like."""
        return as_user(process.with_variables(argv, self._variables))

    def _start(self, hosts: Sequence[Host], port: int, daemon: Sequence[str]) -> None:
        started = []
        for host in hosts:
            log = self._folder / f"{daemon[0]}-{host.name}.log"
            with log.open("w") as file:
                started.append((host, log, host.popen(
                    self.command([SERVERS / "usr/sbin" / daemon[0], "-D", *daemon[1:]]),
                    stdin=subprocess.DEVNULL, stdout=file, stderr=file)))
        for host, log, server in started:
            await_port(host, port, server, log)
