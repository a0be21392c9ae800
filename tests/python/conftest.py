"""Tests that import the package. tests/system/test_python.py runs them on a host of the test bed,
with $VERBCAST_INTERFACE naming the fabric. Without that they use shared memory."""

import contextlib

import pytest

import verbcast
from helpers import PATIENCE, form_teams
from system.conftest import pytest_runtest_makereport  # noqa: F401


@pytest.fixture
def keep():
    """Closes what it is given at the end of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda opened: stack.enter_context(contextlib.closing(opened))


@pytest.fixture
def endpoint(keep):
    return keep(verbcast.Endpoint())


@pytest.fixture
def open_stream(keep):
    """Gives a sender, and a receiver that has taken its stream's "started"."""
    def open_both(receiving=(), **sending):
        sender = keep(verbcast.StreamSender("any", min_receivers=1, **sending))
        receiver = keep(verbcast.StreamReceiver(sender.group, **dict(receiving)))
        assert receiver.receive(PATIENCE)[:3] == ("started", sender.id, 0)
        return sender, receiver
    return open_both


@pytest.fixture
def teams(keep):
    return [keep(each) for each in form_teams(3)]
