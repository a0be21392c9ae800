"""As stream_bulk.cpp, with verbcast.tensors and NumPy.

    publish_job.py send|receive MIB

At the end the receiver prints the MiB by which its peak has grown since before it subscribed.
"""

import resource
import sys
import time

import numpy

from verbcast import tensors

GROUP, PASSES = "239.1.0.2", 2


def main(role: str, mib: int) -> None:
    words = numpy.arange(mib << 17, dtype=numpy.uint64)
    if role == "send":
        with tensors.Publisher(GROUP, interface="eth0", min_receivers=1) as out:
            for _ in range(PASSES):
                words += 1
                start = time.monotonic()
                out.publish({"words": words}, timeout=60)
            print(time.monotonic() - start)
        return
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tensors.Subscriber(GROUP, interface="eth0") as feed:
        print("joined", flush=True)
        for _ in range(PASSES):
            feed.receive(60, into={"words": words})
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
        words -= numpy.arange(len(words), dtype=numpy.uint64)
    assert (words == PASSES).all(), "the data is wrong"


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
