"""What the tests of MPI share."""

import json
import re
import subprocess
from collections import Counter

from programs import PATIENCE, ROOT, VERBCAST, built
from testbed import wait_until
from testbed.mpi import mpirun
from testbed.switch import replace_table

OPERATIONS = {"MPI_Bcast", "MPI_Allgather", "MPI_Allgatherv", "MPI_Barrier"}
LIBRARY = ROOT / "build/release/lib/libverbcast-mpi.so"
LIBERTIES = ("eager_broadcasts opposite_orders crossed_idup later_error_handler callback_of_self "
             "callback_of_a_freed_communicator short_allgather both_names")
AUTO = {"VERBCAST_MPI": ""}


class Job:
    """`argv` is a program, or the names of scenarios. `mpi` is the prefix of another MPI."""

    def __init__(self, flavour, slots, folder, argv, env=None, launcher=None,
                 prefix=(VERBCAST, "mpi", "--"), mpi=None):
        self.folder, self._report = folder, folder / "report.json"
        self._report.unlink(missing_ok=True)
        if isinstance(argv, str):
            argv = [built(f"mpi_scenarios_{flavour}"), *argv.split()]
        # A guest cannot write a file for us.
        env = {"VERBCAST_MPI": "always", "SIGNALS": folder, "SEED": 1, "STEPS": 60,
               "VERBCAST_MPI_REPORT_FILE": "/dev/stderr" if launcher else self._report,
               "VERBCAST_MPI_TIMEOUT_MS": 1000 * PATIENCE, **(env or {})}
        self.process = (launcher or slots[0]).popen(
            mpirun(flavour, slots, [*prefix, *argv], folder, env, mpi), text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def await_signal(self, name):
        wait_until(lambda: (self.folder / name).exists() or self.process.poll() is not None, name,
                   PATIENCE)

    def finish(self):
        """It must pass. Sets `calls` and `bytes` by operation and way, and what else it `said`."""
        output, self.errors = self.process.communicate(timeout=5 * PATIENCE)
        assert (self.process.returncode, output.splitlines()[-1:]) == (0, ["passed"]), self.errors
        text = self._report.read_text() if self._report.exists() else self.errors
        found = re.search(r'^{"mpi":.*', text, re.MULTILINE)
        self.report = json.loads(found[0]) if found else {"calls": []}
        self.calls, self.bytes = Counter(), Counter()
        for row in self.report["calls"]:
            key = row["collective"], row["reason"] or row["path"]
            self.calls[key] += row["calls"]
            self.bytes[key] += row["bytes"]
        self.said = re.findall(r"^verbcast: (.*)", self.errors, re.MULTILINE)
        return self

    def ways(self):
        """Not that of calls with no data."""
        return {way for (_, way), size in self.bytes.items() if size or way != "too small to gain"}

    def by_multicast(self):
        return {operation for operation, way in self.calls if way == "multicast"}


def add_hosts(cluster, count, mbit=None):
    hosts = [cluster.add_host() for _ in range(count)]
    for host in hosts if mbit else ():
        host.shape(mbit)
    return hosts


def filter_udp(node, rule):
    chain = f"chain arrivals {{\ntype filter hook input priority 0\nmeta l4proto udp {rule}\n}}"
    node.run(["nft", "-f", "-"], replace_table("inet test", chain))


def multicast_bytes(node):
    """What has passed `filter_udp(node, COUNT)`."""
    table = node.run(["nft", "list", "table", "inet", "test"]).stdout
    return int(re.search(r"bytes (\d+)", table)[1])


COUNT = "ip daddr 224.0.0.0/4 counter"
DROP = "ip daddr 224.0.0.0/4 drop"
