"""get, with a sender whose messages the test writes as docs/wire-formats.md has them."""

import ctypes
import re
import struct
import subprocess
from pathlib import Path

import pytest

from programs import PATIENCE, VERBCAST
from transfers import DATA, GROUP, OLD, assert_alone_with
from trees import CHUNK, make


def offer(kind, entries=0, size=0, question=0):
    fields = struct.pack(">BBIIIQ25x", kind, 0, question, 400, entries, size)
    return b"\1verbcast file 3\n" + fields


def manifest(*entries):
    """Each is a kind, its parent, its name, and a link's target or a file's size."""
    def entry(kind, parent, name, more):
        size, link = (more, b"") if isinstance(more, int) else (len(more), more)
        head = struct.pack(">BIHqIQQB", kind, parent, 0o755, 0, 0, size, size, len(name))
        return head + name + link

    return b"\3" + bytes(4) + b"".join(entry(*each) for each in ((2, 0, b"", b""), *entries))


class Sum(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def piece(chunk, data, sealed, only_sum=False):
    xxhash = ctypes.CDLL("libxxhash.so.0")
    xxhash.XXH3_128bits_withSeed.restype, xxhash.XXH3_64bits.restype = Sum, ctypes.c_uint32
    its = xxhash.XXH3_128bits_withSeed(data, ctypes.c_size_t(len(data)), ctypes.c_uint64(chunk))
    pages, data = (1 << -(-len(data) // 4096)) - 1, b"" if only_sum else data
    head = struct.pack(">BBQIQQI", 1 + only_sum, sealed, chunk, pages, its.high, its.low, len(data))
    check = xxhash.XXH3_64bits(head, ctypes.c_size_t(len(head)))
    return b"\2" + head + struct.pack(">I", check) + data


def start_sender(host):
    return host.popen([Path(VERBCAST).with_name("line_sender"), GROUP, host.interface],
                      stdin=subprocess.PIPE, text=True)


def send(sender, messages):
    sender.communicate("".join(each.hex() + "\n" for each in messages), PATIENCE)
    assert sender.returncode == 0


def test_get_exits_if_the_stream_ends_right_behind_its_finish(run, host, target):
    getting = run(host, "get", GROUP, "-o", target, env={"VERBCAST_LOG": "trace"})
    sender = start_sender(host)
    getting.until("found a sender")
    receiver = bytes.fromhex(re.search(r"report of (\w+)", getting.said)[1].zfill(16))
    finish = b"\4\1" + receiver + struct.pack(">Q11x", 3)
    send(sender, [offer(1), piece(0, b"new", False), finish])
    getting.end()
    assert_alone_with(b"new", target)


def test_patched_files_that_are_sealed_twice_between_questions_stay_whole(run, host, tmp_path):
    """As a receiver sees two rounds if a gap has taken the question between them."""
    same, size = DATA[:CHUNK], CHUNK + 3
    copy = make(tmp_path / "copy", {"a": same + b"old", "b": same + b"old"})
    getting = run(host, "get", GROUP, "-o", copy)
    ends = [piece(1, b"new", True), piece(3, b"NEW", True)]
    send(start_sender(host), [
        offer(3, 3, 2 * size), manifest((1, 0, b"a", size), (1, 0, b"b", size)),
        piece(0, same, False, True), piece(2, same, False, True), *ends, *ends,
        offer(3, 3, 2 * size, question=1)])
    getting.end(1, "not a whole file")
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == {
        "a": same + b"new", "b": same + b"NEW"}


@pytest.mark.parametrize("messages, words", [
    ([b"a stream of something else"], "not a whole file"),
    ([offer(1).replace(b"3\n", b"2\n")], "this version of 'verbcast put'"),
    ([offer(1)], "not a whole file"),
    ([offer(1), b"\2" + 100 * b"x"], "does not have the sender's hash"),
    ([offer(1), b"\2" + 300_000 * b"x"], "not a whole file"),
    ([b"\2pieces with no offer"], "not a whole file"),
    ([offer(3, 10_000_001)], "not a whole file"),
    ([offer(3, 2), manifest((1, 0, b"..", b""))], "a name is not that of a file"),
    ([offer(3, 2), manifest((1, 0, b"../target", b""))], "a name is not that of a file"),
    ([offer(3, 3), manifest((3, 0, b"l", b".."), (1, 1, b"target", b""))], "in no folder"),
    ([offer(3, 3), manifest((3, 0, b"l", b".."), (2, 0, b"l", b""))], "repeated"),
    ([offer(3, 2), manifest((4, 0, b"l", b""))], "a hard link leads to no file")],
    ids=["other", "older", "short", "hash", "large", "no offer", "many", "dots", "slash",
         "below a link", "twice", "hard link"])
def test_a_wrong_transfer_changes_nothing(run, host, target, messages, words):
    getting = run(host, "get", GROUP, "-o", target.with_name("new"))
    send(start_sender(host), messages)
    getting.end(1, words)
    assert_alone_with(OLD, target)
