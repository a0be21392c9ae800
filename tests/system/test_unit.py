"""Runs the C++ unit tests, so that one command and one count cover everything."""

import os
import subprocess

import pytest

from programs import built, require_clean_pass, sanitizable


@pytest.mark.parametrize("preset", ["release", "asan"])
def test_the_unit_tests_pass(preset):
    # Sanitized, the largest groups and runs take minutes and show nothing that smaller ones do not.
    sanitized = preset == "asan"
    large = ("*StreamOfRounds.*/1:"
             "Team.Of256*:*Thousand*:Tree.ADead*:Tree.TheSender*:Tree.Feedback*:Tree.TheRate*:"
             "Tree.ReceiversThat*:TeamTree.AnAllgather*:TeamTree.ALate*:Claims.Hundreds*:"
             "Team.ARootReturnsEarly*:Team.WaitsForStopped*:Stream.AReceiverThatWasRunAhead*:"
             "Relaying.Any*:Relaying.Nobody*:Relaying.Begins*:Relaying.AReceiverThatJoins*:"
             "StreamRate.Ten*:StreamRate.RandomLoss*:*OneInTrouble.*AFeed*/4:"
             "*OneInTrouble.*AFeed*/1:*OneInTrouble.*AFeed*/2:*OneInTrouble.*AFeed*/3")
    chosen = "--gtest_filter=" + ("-" + large if sanitized else "*")
    effort = "max_success=25 noshrink=1" if sanitized else "max_success=100"
    env = {"RC_PARAMS": effort, **os.environ}
    result = subprocess.run([*sanitizable(built("unit_tests", preset)), chosen],
                            capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    require_clean_pass(result.stdout)
