"""What the tests of copy and of doctor --hosts share. conftest.py has their fixture."""

import contextlib
import os
import random
import subprocess
from pathlib import Path

from programs import PATIENCE, VERBCAST, json_lines
from surroundings import firewall
from testbed import Logins, wait_until

# For --rsh: it runs the shell text here, whatever the host.
LOCAL_SHELL = 'exec sh -c "$2"'


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes()
            for path in folder.rglob("*")}


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def outcomes(output):
    """The `receiver` events by name, once it is clear that the `result` agrees with them."""
    events = json_lines(output)
    receivers = [each for each in events if each["event"] == "receiver"]
    assert (events[-1]["event"], events[-1]["receivers"], events[-1]["confirmed"]) == (
        "result", len(receivers), sum(each["confirmed"] for each in receivers))
    return {each["name"]: each for each in receivers}


def reasons(output):
    return {name: each["reason"] for name, each in outcomes(output).items() if "reason" in each}


def processes_on(host):
    """The command line of each of its processes, by pid."""
    namespace = host.run(["readlink", "/proc/self/ns/net"]).stdout.strip()
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(folder / "ns/net") == namespace:
                found[int(folder.name)] = (folder / "cmdline").read_bytes().split(b"\0")[:-1]
    return found


def agents_on(host):
    return [pid for pid, words in processes_on(host).items() if words[1:] == [b"agent"]]


def black_hole(host):
    """An ssh to it hangs."""
    firewall(host, "input", "tcp dport 22 drop")


class Site:
    """A sender, and host2 to host4 with an sshd and a disk each. `tree` is there to be copied."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.sender, *self.hosts = everyone = [cluster.add_host() for _ in range(4)]
        self.logins = Logins(everyone, folder / "site")
        self.logins.serve(*self.hosts)
        self.dest = self.logins.disk / "model"
        self.tree = folder / "tree"
        (self.tree / "empty").mkdir(parents=True)
        (self.tree / "secret-name").write_bytes(b"secret-content " * 100)
        (self.tree / "weights").write_bytes(random.Random(1).randbytes(1 << 20))

    def command(self, *options, hosts="host[2-4]", source=None, dest=None):
        return [VERBCAST, "copy", source or self.tree, dest or self.dest,
                *(["--hosts", hosts] if hosts else []), *map(str, options)]

    def copy(self, *options, status=0, **operands):
        ran = self.sender.run(self.command(*options, **operands), check=False)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran

    def start(self, *options, **operands):
        return self.sender.popen(self.command("--json", *options, **operands), text=True,
                                 stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    def start_slowly(self, *options, **operands):
        """A copy that would take over a minute, once every host that can be reached has joined."""
        copying = self.start("--max-rate", "100k", *options, **operands)
        reachable = [each for each in self.hosts if each.run(["nft", "list", "tables"]).stdout == ""]
        wait_until(lambda: all(self.copy_on(each).exists() for each in reachable), "the start")
        return copying

    def copy_on(self, host):
        return self.logins.disk_of(host) / self.dest.name

    def assert_copied(self, *hosts):
        for host in hosts or self.hosts:
            assert contents(self.copy_on(host)) == contents(self.tree)


def finish(copying, status=0):
    output = copying.communicate(timeout=PATIENCE)[0]
    assert copying.returncode == status, output
    return output
