"""Today's rdma-core, from conda-forge. `./dev test current` puts it in build/current."""

import subprocess

from programs import ROOT, verbcast
from rdma_symbols import left_to, ours, symbols

PREFIX = ROOT / "build/current/rdma-core"
LIBRARIES = [PREFIX / "lib/libibverbs.so", PREFIX / "lib/librdmacm.so"]


def test_no_call_on_our_objects_is_left_to_it():
    assert left_to(*LIBRARIES) == []
    assert ours() <= symbols(*LIBRARIES)


def test_a_program_that_is_built_for_it_gets_its_newer_calls_served_or_refused(cluster, tmp_path):
    program = tmp_path / "program"
    subprocess.run(["cc", ROOT / "tests/current/newer_calls.c", f"-I{PREFIX}/include", *LIBRARIES,
                    f"-Wl,-rpath,{PREFIX}/lib,--allow-shlib-undefined", "-o", program], check=True)
    ran = verbcast(cluster.add_host(), "rdma", "--", program)
    assert ran.stdout == "a region of 64 bytes; 2500 Mbit/s; no buffer\n"
    assert "ibv_alloc_buf is not supported" in ran.stderr
