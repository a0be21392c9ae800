"""VERBCAST_LOG."""

import re

import pytest

from programs import verbcast
from transfers import GROUP

LINE = r"verbcast\[\d+\] \d\d:\d\d:\d\d\.\d{6}Z (info|debug|trace): [ -~]+"


def test_the_log_tells_of_a_transfer_and_keeps_names_as_text(run, host, source):
    getting = run(host, "get", GROUP, "-o", "/dev/null", "--name", "a\x1b[2J\n{}b")
    result = verbcast(host, "put", source, GROUP, "-i", host.interface, "--receivers", 1, "--json",
                      env={"VERBCAST_LOG": " Debug "})
    getting.end()
    assert [line for line in result.stderr.splitlines() if not re.fullmatch(LINE, line)] == []
    assert f"joined {GROUP} on {host.interface} by udp" in result.stderr
    assert f"receiver a\\x1b[2J\\x0a{{}}b ({host.ipv4}#" in result.stderr
    assert " Mbit/s, set by " in result.stderr and " trace: " not in result.stderr


@pytest.mark.parametrize("value", [None, "", "off"])
def test_the_log_is_silent_unless_it_is_asked_for(host, value):
    env = {} if value is None else {"VERBCAST_LOG": value}
    assert verbcast(host, "send", GROUP, "x", "--json", env=env).stderr == ""


def test_a_level_that_is_not_understood_is_named(host):
    result = verbcast(host, "send", GROUP, "x", env={"VERBCAST_LOG": "loud"}, check=False)
    assert result.returncode == 2 and re.search("VERBCAST_LOG takes .*trace.*'loud'", result.stderr)
