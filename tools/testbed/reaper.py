"""A service that ends every process of a cluster when its owner closes it or dies.

A PID namespace would do the same, but entering one takes a fork, and callers want a command's own
pid. So the cluster's processes are known by the IPC namespace that they alone share with this one.

Usage: reaper.py OWNERS_IPC_NAMESPACE
"""

import contextlib
import os
import signal
import sys
import time


def namespace_of(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/ns/ipc")


def kill_members(namespace: str) -> int:
    """Kills the other processes in the namespace and returns how many there were."""
    killed = 0
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}:
        # Processes that have gone, or that are another user's, cannot be inspected.
        with contextlib.suppress(OSError):
            if namespace_of(pid) == namespace:
                os.kill(pid, signal.SIGKILL)
                killed += 1
    return killed


def main() -> None:
    namespace = namespace_of(os.getpid())
    if not sys.argv[1].startswith("ipc:[") or namespace == sys.argv[1]:
        sys.exit("the reaper needs an IPC namespace apart from its owner's")
    print("ready", flush=True)
    sys.stdin.readline()
    # A member may fork while the others are being killed, so repeat until none is left.
    deadline = time.monotonic() + 30
    while kill_members(namespace):
        if time.monotonic() > deadline:
            sys.exit("some of the cluster's processes would not end")
        time.sleep(0.005)


if __name__ == "__main__":
    main()
