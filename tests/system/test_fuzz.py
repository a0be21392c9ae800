"""A short run of each fuzz target, with a fixed seed. Run one by itself to search for longer."""

import re
import subprocess

import pytest

from programs import built, sanitizable


@pytest.mark.parametrize("parser, runs", [
    ("frame", 100_000), ("claims", 1000), ("stream_sender", 400), ("stream_receiver", 400),
    ("team", 400), ("sa", 1000), ("ping", 20_000)])
def test_no_packet_breaks_a_parser(parser, runs, tmp_path):
    options = ["-seed=1", f"-runs={runs}", "-max_len=512", "-len_control=0", "-malloc_limit_mb=16",
               "-print_funcs=0"]
    result = subprocess.run([*sanitizable(built(f"fuzz_{parser}", "fuzz")), *options],
                            cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-10_000:]
    assert re.search(rf"^Done {runs} runs", result.stderr, re.MULTILINE)
