"""A short run of each fuzz target, with a fixed seed. Run one by itself to search for longer."""

import os
import re
import subprocess

import pytest

from programs import ROOT, built, sanitizable


# The floor shows a target that no longer gets past the first check of its parser.
@pytest.mark.parametrize("parser, runs, floor", [
    ("frame", 100_000, 90), ("claims", 1000, 85), ("stream_sender", 400, 75),
    ("stream_receiver", 400, 75), ("team", 200, 80), ("sa", 1000, 70), ("ping", 20_000, 90),
    ("envelope", 1000, 60), ("manifest", 20_000, 70)])
def test_no_packet_breaks_a_parser_and_most_of_its_lines_are_reached(parser, runs, floor, tmp_path):
    options = ["-seed=1", f"-runs={runs}", "-max_len=512", "-len_control=0", "-malloc_limit_mb=16",
               "-print_funcs=0"]
    target, profile = built(f"fuzz_{parser}", "fuzz"), tmp_path / "profile"
    result = subprocess.run([*sanitizable(target), *options], cwd=tmp_path, capture_output=True,
                            text=True, errors="replace",
                            env={**os.environ, "LLVM_PROFILE_FILE": profile})
    assert result.returncode == 0, result.stderr[-10_000:]
    assert re.search(rf"^Done {runs} runs", result.stderr, re.MULTILINE)
    table = subprocess.run([ROOT / "tools/fuzz_coverage.sh", target, profile], capture_output=True,
                           text=True, check=True).stdout
    assert float(re.search(r"^TOTAL .* ([\d.]+)%$", table, re.MULTILINE)[1]) >= floor, table
