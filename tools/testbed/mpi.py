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


def _open_mpi_options(slots: Sequence[Node], folder: Path, version: int) -> list[str]:
    hosts, interface = folder / "hosts", slots[0].interface
    # Open MPI 4's sequential mapper cannot place spawned processes, so it is used only if needed.
    in_turn = version == 4 and len(set(slots)) == len(slots) <= 2
    hosts.write_text("".join(f"{node.name}{' slots=1' * in_turn}\n" for node in slots))
    # In sessions of their own, the kernel would not let waiting ranks yield to each other.
    options = ["--leave-session-attached", "--allow-run-as-root", "--bind-to", "none",
               "--hostfile", str(hosts)]
    mapping = "round_robin" if in_turn else "seq"
    library = {"pml": "ob1", "btl_tcp_if_include": interface, "mpi_yield_when_idle": "1"}
    if version == 4:
        options.append("--oversubscribe")
        library |= {"btl": "tcp,vader,self", "rmaps": mapping, "rtc": "^hwloc",
                    "plm_rsh_agent": str(folder / "agent"), "plm_rsh_no_tree_spawn": "1",
                    "oob_tcp_if_include": interface, "if_base_do_not_resolve": "1"}
    else:
        options += ["--map-by", "seq:oversubscribe"]
        library["btl"] = "tcp,sm,self"
        for name, value in (("plm_ssh_agent", str(folder / "agent")),
                            ("plm_ssh_no_tree_spawn", "1"), ("prte_if_include", interface)):
            options += ["--prtemca", name, value]
    return [*options, *(word for item in library.items() for word in ("--mca", *item))]


def mpirun(flavour: str, slots: Sequence[Node], program: Argv, folder: Path,
           env: Mapping[str, str] | None = None, prefix: Path | None = None) -> list[str]:
    """The command, for a host of the cluster, that runs rank i on slots[i].

    It keeps files in `folder`. Open MPI takes its MCA parameters from `env` too. The MPI is
    Debian's, or the one in `prefix`, where Open MPI must be version 5.
    """
    _write_agent(folder / "agent", list(dict.fromkeys(slots)))
    variables = dict(env or {})
    launch = [str(prefix / "bin/mpirun") if prefix else f"mpirun.{flavour}"]
    if flavour == "mpich":
        # Over UCX's TCP, MPICH 4.0 often hangs in MPI_Finalize.
        variables |= {"UCX_TLS": "posix,self"}
        runs = (f"{node.name}:{len(list(run))}" for node, run in itertools.groupby(slots))
        launch += ["-launcher", "rsh", "-launcher-exec", str(folder / "agent"),
                   "-iface", slots[0].interface, "-hosts", ",".join(runs)]
    else:
        launch += _open_mpi_options(slots, folder, 5 if prefix else 4)
    settings = [f"{name}={value}" for name, value in variables.items()]
    return [*launch, "-np", str(len(slots)), "env", *settings, *map(str, program)]
