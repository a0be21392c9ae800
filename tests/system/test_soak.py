"""A short run of the soak, and the proof that it can fail."""

import subprocess
import sys

import pytest

from programs import ROOT


def soak(*arguments):
    return subprocess.run([sys.executable, "-B", "-m", "soak", *map(str, arguments), "--seed", "1"],
                          cwd=ROOT / "tools", capture_output=True, text=True)


def test_nothing_goes_wrong_or_grows_under_churn():
    result = soak(12)
    assert result.returncode == 0 and result.stdout.endswith("passed\n"), result


@pytest.mark.parametrize("flaw, words", [("byte", "a wrong byte in a stream"),
                                         ("descriptor", "descriptors of the member"),
                                         ("eviction", "a stream on a working path was")])
def test_a_flaw_is_noticed(flaw, words):
    result = soak(600, "--flaw", flaw, "--rest-after", 1)
    assert result.returncode == 1 and words in result.stdout, result
