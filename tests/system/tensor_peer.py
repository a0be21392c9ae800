"""A publisher or a subscriber of NumPy arrays, which test_tensors_network.py drives."""

import re
import zlib
from pathlib import Path

import numpy

from remote import serve
from testbed import wait_until
from verbcast import tensors

GROUP = "239.1.2.3"
MIB = 1 << 20
HUGE = (4 << 30) + 12345
MARKS = [0, (1 << 31) + 1, (1 << 32) - 1, 1 << 32, HUGE - 1]


def weights(version, mib):
    """A large tensor between a small and a strided one, which differ from version to version."""
    random = numpy.random.default_rng(version)
    return {"first": random.random(MIB // 64), "large": random.random(mib * MIB // 8),
            "strided": random.random((300, 500)).T, "small": random.random(7)}


def digest(state):
    return {name: zlib.crc32(value.tobytes()) for name, value in state.items()}


def peak_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Peer:
    def publisher(self, **options):
        self.end = tensors.Publisher(GROUP, interface="eth0", **options)

    def subscriber(self, **options):
        self.end = tensors.Subscriber(GROUP, interface="eth0", **options)

    def method(self, name, *arguments):
        return getattr(self.end, name)(*arguments)

    def expected(self, version, mib=1):
        return [version, digest(weights(version, mib))]

    def publish(self, version, mib=1, timeout=None):
        receipt = self.end.publish(weights(version, mib), version, timeout=timeout)
        return sorted(receipt.receivers), dict(receipt.dropped)

    def receive(self, timeout=None):
        update = self.end.receive(timeout)
        return update.version, digest(update.tensors)

    def await_eviction(self):
        """Until the news has come, without taking the version's data."""
        self.end.poll(None)
        receiver, stream = self.end._inbox.receiver, self.end._pending.stream
        wait_until(lambda: receiver.reason(stream), "the eviction")

    def make_target(self, mib):
        self.target = weights(0, mib)
        return digest(self.target)

    def target_digest(self):
        return digest(self.target)

    def receive_into(self, timeout=None):
        return self.end.receive(timeout, into=self.target).version, digest(self.target)

    def publish_huge(self):
        huge = numpy.zeros(HUGE, numpy.uint8)  # Its pages cost nothing until they are written.
        huge[MARKS] = range(1, len(MARKS) + 1)
        self.end.publish({"huge": huge, "strided": numpy.broadcast_to(1.5, (4096, 4096))})
        return peak_mib()

    def receive_huge(self):
        """What the target then holds, and the MiB by which the process has grown."""
        huge, strided = numpy.full(HUGE, 9, numpy.uint8), numpy.ones((4096, 4096)).T
        before = peak_mib()
        self.end.receive(into={"huge": huge, "strided": strided})
        grown = peak_mib() - before
        return huge[MARKS].tolist(), int(numpy.count_nonzero(huge)), strided.mean(), grown


if __name__ == "__main__":
    peer = Peer()
    serve({name: getattr(peer, name) for name in dir(peer)})
