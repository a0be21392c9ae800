"""What the tests of put and get share. conftest.py has their fixtures."""

import contextlib
import os
import random
import subprocess
from pathlib import Path

from programs import PATIENCE, VERBCAST
from testbed import wait_until

GROUP = "239.1.2.3"
MIB = 1 << 20
DATA = random.Random(1).randbytes(MIB + 1)
OLD = b"what was there before"


class Command:
    """put or get in the background, once it has joined. `script` is a shell line around "$@"."""

    def __init__(self, node, arguments, script, options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = ["sh", "-c", script, "sh", VERBCAST, *map(str, arguments), "-i", node.interface]
        self.process = node.popen(argv, bufsize=0, **{**pipes, **options})
        self.output, self.said = b"", ""
        if "--json" not in arguments and "stderr" not in options:
            self.until("joined")

    def until(self, words):
        while words not in self.said:
            line = self.process.stderr.readline().decode()
            assert line, self.said
            self.said += line

    def feed(self, data):
        assert self.process.stdin.write(data) == len(data)

    def end(self, status=0, words="", data=None):
        self.output, said = self.process.communicate(data, timeout=5 * PATIENCE)
        self.said += (said or b"").decode()
        assert self.process.returncode == status and words in self.said, self.said
        return self

    def await_written(self, folder):
        """Until its file in that folder, which may have no name, is no longer empty."""
        def written():
            with contextlib.suppress(FileNotFoundError):
                return any(os.readlink(fd).startswith(f"{folder}/") and fd.stat().st_size
                           for fd in Path(f"/proc/{self.process.pid}/fd").iterdir())
        wait_until(written, "the first bytes")


def fill(path, size):
    """With data and no holes, which would not travel."""
    with open(path, "wb") as file:
        for start in range(0, size, len(DATA)):
            file.write(DATA[:size - start])


def assert_alone_with(data, target):
    assert list(target.parent.iterdir()) == [target]
    assert target.read_bytes() == data


def under_way(run, host, target, put=(), get=(), **options):
    """A transfer from a pipe that stays open."""
    getting = run(host, "get", GROUP, "-o", target, "--name", "first", *get, **options)
    putting = run(host, "put", "-", GROUP, "--receivers", 1, *put)
    putting.feed(DATA)
    getting.await_written(target.parent)
    return putting, getting


def in_own_mounts(commands):
    return f"""exec unshare --mount sh -c '{commands}' sh "$@" """
