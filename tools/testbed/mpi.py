"""Real MPI jobs across a cluster's nodes. Open MPI's own traffic takes the links too."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from .node import Node
from .process import Argv

FLAVOURS = ("openmpi", "mpich")


def _write_agent(path: Path, nodes: Sequence[Node]) -> None:
    """In place of rsh. It runs inside the cluster, and so in its user namespace already."""
    lines = ["#!/bin/sh", 'while [ "${1#-}" != "$1" ]; do shift; done', "node=$1", "shift",
             "case $node in"]
    for node in nodes:
        enter = [word for word in node.command(["sh", "-c"])
                 if word not in ("--user", "--preserve-credentials")]
        lines.append(f'{node.name}) exec {shlex.join(enter)} "$*" ;;')
    path.write_text("\n".join([*lines, "esac", "exit 1\n"]))
    path.chmod(0o755)


def mpirun(flavour: str, slots: Sequence[Node], program: Argv, folder: Path,
           env: Mapping[str, str] | None = None) -> list[str]:
    """The command, for a host of the cluster, that runs rank i on slots[i].

    It keeps files in `folder`. Open MPI takes its MCA parameters from `env` too. MPICH sees a
    node for each run of equal slots.
    """
    agent = folder / "agent"
    _write_agent(agent, list(dict.fromkeys(slots)))
    interface = slots[0].interface
    variables = dict(env or {})
    if flavour == "mpich":
        # Over UCX's TCP, MPICH 4.0 often hangs in MPI_Finalize.
        variables |= {"UCX_TLS": "posix,self"}
        runs = (f"{node.name}:{len(list(run))}" for node, run in itertools.groupby(slots))
        launch = ["mpirun.mpich", "-launcher", "rsh", "-launcher-exec", str(agent),
                  "-iface", interface, "-hosts", ",".join(runs)]
    else:
        hosts = folder / "hosts"
        hosts.write_text("".join(f"{node.name}\n" for node in slots))
        # In sessions of their own, the kernel would not let waiting ranks yield to each other.
        launch = ["mpirun.openmpi", "--leave-session-attached",
                  "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                  "--hostfile", str(hosts)]
        for name, value in (("rmaps", "seq" if len(slots) > 1 else "round_robin"),
                            ("plm_rsh_agent", str(agent)),
                            ("plm_rsh_no_tree_spawn", "1"), ("rtc", "^hwloc"), ("pml", "ob1"),
                            ("btl", "tcp,vader,self"), ("btl_tcp_if_include", interface),
                            ("oob_tcp_if_include", interface), ("if_base_do_not_resolve", "1"),
                            ("mpi_yield_when_idle", "1")):
            launch += ["--mca", name, value]
    settings = [f"{name}={value}" for name, value in variables.items()]
    return [*launch, "-np", str(len(slots)), "env", *settings, *map(str, program)]
