"""Every wait lets other threads run, and ends at Ctrl-C or when another thread closes its object.

None of these waits has a timeout, so one that did not answer would hang its test.
"""

import os
import signal
import sys
import threading

import pytest

import verbcast
from helpers import PATIENCE, form_teams, in_thread
from testbed import wait_until


def stuck_sender(keep):
    """Its message would take minutes."""
    sender = keep(verbcast.StreamSender("any", min_receivers=1, max_rate=100_000))
    keep(verbcast.StreamReceiver(sender.group))
    sender.send(bytes(4_000_000))
    sender.finish()
    return sender


def lonely_sender(keep):
    return keep(verbcast.StreamSender("any", min_receivers=1))


def lonely_rank(keep):
    team, _ = map(keep, form_teams(2))
    team.start_barrier()
    return team


def endpoint(keep):
    return keep(verbcast.Endpoint())


def receiver(keep):
    return keep(verbcast.StreamReceiver("any"))


WAITS = {
    "Endpoint.receive": (endpoint, lambda it: it.receive()),
    "Endpoint.next_event": (endpoint, lambda it: it.next_event()),
    "StreamSender.send": (lonely_sender, lambda it: it.send(bytearray(10_000))),
    "StreamSender.send_batch": (lonely_sender, lambda it: it.send_batch([b"a", b"b"])),
    "StreamSender.next_event": (lonely_sender, lambda it: it.next_event()),
    "StreamSender.flush": (stuck_sender, lambda it: it.flush()),
    "StreamSender.wait_released": (stuck_sender, lambda it: it.wait_released(1)),
    "StreamSender.wait_finished": (stuck_sender, lambda it: it.wait_finished()),
    "StreamReceiver.receive": (receiver, lambda it: it.receive()),
    "StreamReceiver.messages": (receiver, lambda it: next(it.messages())),
    "Team.wait": (lonely_rank, lambda it: it.wait(1)),
    "Team.flush": (lonely_rank, lambda it: it.flush()),
    "FileSender.run": (lambda keep: keep(verbcast.FileSender(__file__, "any")),
                       lambda it: it.run()),
    "FileReceiver.run": (lambda keep: keep(verbcast.FileReceiver(os.devnull, "any")),
                         lambda it: it.run()),
}


def until_blocked(thread):
    """Until that thread is seen thrice at one place in the package. To look takes the GIL."""
    places = []

    def is_blocked():
        frame = sys._current_frames()[thread.ident]
        places.append((frame.f_globals["__name__"].partition(".")[0], frame.f_code, frame.f_lasti))
        return places[-1][0] == "verbcast" and places[-3:] == places[-1:] * 3
    wait_until(is_blocked, "the wait to begin")


def interrupt(wait):
    def press_ctrl_c():
        until_blocked(threading.main_thread())
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            in_thread(press_ctrl_c)
            wait()
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("make, wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_ends_a_wait_and_leaves_the_object_usable(keep, make, wait):
    waiter = make(keep)
    interrupt(lambda: wait(waiter))
    assert waiter.counters()


@pytest.mark.parametrize("make, wait", WAITS.values(), ids=WAITS)
def test_another_thread_can_use_and_close_an_object_during_a_wait(keep, make, wait):
    waiter = make(keep)
    waiting = in_thread(wait, waiter)
    until_blocked(waiting.thread)
    assert waiter.counters()
    waiter.close()
    with pytest.raises(verbcast.Error, match="is closed") as error:
        waiting.result(PATIENCE)
    assert error.value.status == "closed"


@pytest.mark.parametrize("make, wait", [WAITS["StreamSender.send"], WAITS["FileSender.run"]])
def test_a_signal_handler_can_close_the_object_whose_wait_it_interrupts(keep, make, wait):
    waiter = make(keep)
    previous = signal.signal(signal.SIGUSR1, lambda *_: waiter.close())
    in_thread(lambda: (until_blocked(threading.main_thread()), os.kill(os.getpid(),
                                                                       signal.SIGUSR1)))
    with pytest.raises(verbcast.Error, match="is closed"):
        wait(waiter)
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("opening", [
    lambda options: verbcast.Endpoint(**options).join("any"),
    lambda options: verbcast.StreamSender("any", **options),
    lambda options: verbcast.Team(0, 1, lambda mine: [mine], timeout=1000, **options)],
    ids=["Endpoint.join", "StreamSender", "Team"])
def test_ctrl_c_ends_a_slow_join(opening):
    interrupt(lambda: opening(dict(interface="lo", claim_time=60)))


def test_ctrl_c_ends_the_wait_for_a_key_from_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe", 0o600)
    interrupt(lambda: verbcast.Key.load(tmp_path / "pipe"))


def test_a_thread_can_send_on_an_endpoint_on_which_another_waits(keep):
    shared = endpoint(keep)
    member = shared.join("any")
    receiving = in_thread(lambda: [shared.receive().payload for _ in range(200)])
    until_blocked(receiving.thread)
    for number in range(200):
        member.send(b"%d" % number)
    assert list(map(int, receiving.result(PATIENCE))) == list(range(200))
