"""Runs the C++ unit tests, so that one command and one count cover everything."""

import subprocess

import pytest

from programs import built, require_clean_pass, sanitizable


@pytest.mark.parametrize("preset", ["release", "asan"])
def test_the_unit_tests_pass(preset):
    # Sanitized, the largest team takes minutes and shows nothing that smaller ones do not.
    chosen = "--gtest_filter=" + ("-Team.Of256*" if preset == "asan" else "*")
    result = subprocess.run([*sanitizable(built("unit_tests", preset)), chosen],
                            capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    require_clean_pass(result.stdout)
