"""Which of rdma-core's calls the preloaded library stands in for."""

import re

from programs import ROOT
from testbed.process import run

LIBRARY = "libverbcast-rdma.so"
# These only convert values, or need a descriptor that rsocket() never gives.
HARMLESS = (r".*_str|.*_rate(_to_.*)?|ibv_copy_.*_kern|ibv_do(nt)?fork_range|r(?!dma_)[a-z]+|"
            r"repoll_.*|ibv_get_sysfs_path|ibv_read_sysfs_file|ibv_register_driver")


def symbols(*libraries):
    listing = run(["nm", "-D", "--defined-only", *libraries]).stdout
    # The private ones are for rdma-core's providers, but for one that ibv_devinfo calls.
    return {name for name, version in re.findall(r" T (\w+)(.*)", listing)
            if "PRIVATE" not in version or name == "ibv_query_gid_type"}


def ours():
    return symbols(ROOT / "build/release/lib" / LIBRARY)


def left_to(*libraries):
    """The calls of those libraries that could be given one of our objects."""
    theirs = symbols(*libraries)
    assert {"ibv_query_gid_type", "rdma_listen"} <= theirs
    return sorted(name for name in theirs - ours() if not re.fullmatch(HARMLESS, name))
