"""Copying one file to several hosts, with verbcast and with its peers."""

import contextlib
import filecmp
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from report import BIN
from testbed import Node, wait_until

GROUP = "239.1.0.1"
PATIENCE = 40  # seconds; udpcast sometimes hangs under loss


@dataclass
class Copy:
    seconds: float  # from starting the sender until it has exited; infinite if a copy is wrong
    sent_bytes: int  # by the sender's interface, with all headers


@contextlib.contextmanager
def random_file(size: int) -> Iterator[Path]:
    """In memory, so that no disk takes part."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder) / "file"
        path.write_bytes(os.urandom(size))
        yield path


def _commands(tool: str, source: Path,
              targets: Sequence[Path]) -> tuple[list[str], list[list[str]]]:
    count = str(len(targets))
    if tool == "verbcast":
        verbcast = str(BIN / "verbcast")
        return ([verbcast, "put", str(source), GROUP, "-i", "eth0", "--receivers", count],
                [[verbcast, "get", GROUP, "-i", "eth0", "-o", str(each)] for each in targets])
    if tool == "udpcast":
        common = ["--interface", "eth0", "--nokbd", "--file"]
        return (["udp-sender", "--full-duplex", "--rexmit-hello-interval", "50",
                 "--min-receivers", count, *common, str(source)],
                [["udp-receiver", *common, str(each)] for each in targets])
    ids = [f"0x{number + 1:08x}" for number in range(len(targets))]
    return (["uftp", "-I", "eth0", "-Y", "none", "-R", "-1", "-b", "1400", "-r", "0.01:0.01:0.1",
             "-H", ",".join(ids), str(source)],
            [["uftpd", "-d", "-I", "eth0", "-B", "4194304", "-U", uid, "-D", str(each.parent)]
             for uid, each in zip(ids, targets)])


def sent_bytes(node: Node) -> int:
    link, = json.loads(node.run(["ip", "-json", "-stats", "link", "show", "eth0"]).stdout)
    return int(link["stats64"]["tx"]["bytes"])


def copy(tool: str, source: Path, sender: Node, receivers: Sequence[Node], discard: bool = False,
         env: Mapping[str, str] | None = None) -> Copy:
    """The receivers are started first. Their copies go beside `source`, and are then removed.

    With `discard` they go to /dev/null, and the receivers' own check of the hash is relied on.
    """
    targets = [] if discard else [source.parent / node.name / source.name for node in receivers]
    for each in targets:
        each.parent.mkdir(exist_ok=True)
    sending, receiving = _commands(tool, source, targets or [Path(os.devnull)] * len(receivers))
    started = [node.popen(argv, env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
               for node, argv in zip(receivers, receiving)]
    for node in receivers:
        wait_until(lambda: bool(node.run(["ss", "-Hlun"]).stdout), f"{tool} to listen")

    before = sent_bytes(sender)
    start = time.monotonic()
    with contextlib.suppress(subprocess.TimeoutExpired):
        sender.run(sending, env=env, timeout=PATIENCE, check=False)
    seconds = time.monotonic() - start
    for process in started:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.kill()
        process.wait()
    intact = all(each.exists() and filecmp.cmp(source, each, shallow=False) for each in targets)
    intact = intact and not (discard and any(each.returncode for each in started))
    for each in targets:
        each.unlink(missing_ok=True)
    return Copy(seconds if intact else math.inf, sent_bytes(sender) - before)
