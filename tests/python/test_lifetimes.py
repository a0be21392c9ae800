"""Closed and collected objects, threads, fork and exit. A crash ends only a child interpreter."""

import inspect
import os

import pytest

import verbcast
from helpers import PATIENCE, run_program, together

# Opens one object of each kind, as `everything`.
OPEN_ALL = """
    import gc, os, sys, threading, time, verbcast
    endpoint = verbcast.Endpoint()
    member = endpoint.join("any")
    sender = verbcast.StreamSender("any", min_receivers=1)
    receiver = verbcast.StreamReceiver(sender.group)
    receiver.receive(60)
    team = verbcast.Team(0, 1, lambda mine: [mine])
    files = verbcast.FileSender(sys.executable, "any")
    everything = [endpoint, sender, receiver, team, files]
"""

# A plausible value for each required argument, by its name.
ARGUMENTS = dict(group="any", peer=verbcast.Peer("10.0.0.1", 1), payload=b"x", payloads=[b"x"],
                 message=b"x", messages=[b"x"], memory=b"x", count=0, receiver=1, stream=1,
                 number=0, buffer=bytearray(1), data=bytearray(1), mine=b"x", all=bytearray(1),
                 ticket=1, receivers=1, name="x", reason="x")


@pytest.mark.parametrize("make", [
    verbcast.Endpoint, lambda: verbcast.Endpoint().join("any"),
    lambda: verbcast.StreamSender("any"), lambda: verbcast.StreamReceiver("any"),
    lambda: verbcast.Team(0, 1, lambda mine: [mine]), lambda: verbcast.FileSender(__file__, "any"),
    lambda: verbcast.FileReceiver(os.devnull, "any")])
def test_every_use_of_a_closed_object_raises_error(make):
    closed = make()
    closed.close()
    harmless = {"close", "closed", "rank", "size", "MAX_BATCH"}
    if isinstance(closed, verbcast.Membership):
        harmless |= {"leave", "id", "state"}
    for name in {each for each in dir(closed) if not each.startswith("_")} - harmless:
        with pytest.raises(verbcast.Error, match="is closed|has been left"):
            method = getattr(closed, name)
            next(method(*(ARGUMENTS[each.name] for each in
                          inspect.signature(method).parameters.values()
                          if each.default is each.empty)))
    with closed:
        pass


def test_a_membership_keeps_its_endpoint_and_a_collected_object_closes(keep):
    sender = keep(verbcast.StreamSender("any"))
    receiver = verbcast.StreamReceiver(sender.group)
    assert sender.next_event(PATIENCE).kind == "joined"
    del receiver
    assert sender.next_event(PATIENCE).kind == "left"
    member = verbcast.Endpoint().join("any")
    member.send(b"still open")
    assert member.counters().sent == 1


def test_threads_that_share_both_ends_lose_and_repeat_nothing(open_stream):
    sender, receiver = open_stream()

    def work(index):
        if index < 3:
            return [(sender.send(message), message) for count in range(200)
                    for message in [b"%d %d " % (index, count) * count * 9]]
        return [receiver.receive(PATIENCE)[2:4] for _ in range(200)]

    results = together(work, range(6))
    sent, received = (sorted(sum(half, [])) for half in (results[:3], results[3:]))
    assert sent == received and [number for number, _ in sent] == list(range(600))


def test_closing_amid_the_traffic_of_other_threads_is_an_error_for_them():
    run_program("""
        import itertools, threading, verbcast

        def until_closed(step, warm):
            try:
                for count in itertools.count():
                    step(count)
                    if count == 5:
                        warm.release()
            except verbcast.Error:
                warm.release()

        for round in range(12):
            sender = verbcast.StreamSender("any", min_receivers=1)
            receiver = verbcast.StreamReceiver(sender.group)
            stream, warm = receiver.receive(60).stream, threading.Semaphore(0)

            def receive(count):
                receiver.receive_into(stream, count + 3, bytearray(200_000))
                receiver.receive()

            threads = [threading.Thread(target=until_closed, args=(step, warm)) for step in
                       [receive, *[lambda _: sender.send(bytearray(200_000))] * 2]]
            for each in threads:
                each.start()
            warm.acquire(), warm.acquire()
            threads += [threading.Thread(target=each.close)
                        for each in [sender, receiver, receiver, sender][round % 2:]]
            for each in threads[3:]:
                each.start()
            for each in threads:
                each.join()
    """)


def test_a_finalizer_that_runs_within_a_receive_cannot_free_its_batch():
    assert run_program(OPEN_ALL + """
    class Meddler(bytearray):
        def __del__(self):
            try:
                receiver.poll()
            except verbcast.Error as error:
                print(error)
            receiver.close()

    receiver.receive_into(sender.id, 0, Meddler(1))
    sender.send_batch([b"too large for it", b"second"])
    print([each.payload for each in receiver.receive_batch(60)], receiver.closed)
    """) == ("a finalizer cannot receive within another receive call\n"
             "[b'too large for it', b'second'] True\n")


def test_a_forked_child_finds_all_closed_opens_its_own_and_harms_nothing():
    assert run_program(OPEN_ALL + """
    place = bytearray(100_000)
    receiver.receive_into(sender.id, 0, place)
    waiting = threading.Thread(target=lambda: print(len(receiver.receive(60).payload)))
    waiting.start()
    for way in ("close", "collect", "exit") * 2:
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
            continue
        for each in everything:
            try:
                each.counters()
                os._exit(1)
            except verbcast.Error as error:
                assert each.closed and "belongs to the parent" in str(error)
            if way == "close":
                each.close()
        if way == "collect":
            del everything, each, endpoint, member, sender, receiver, team, files
            gc.collect()
        with verbcast.Endpoint() as own:
            own.join("any").send(b"child")
            assert own.receive(60).payload == b"child"
        sys.exit()
    sender.send(b"p" * len(place))
    waiting.join()
    member.send(b"parent")
    team.barrier(timeout=60)
    print(endpoint.receive(60).payload, place.count(b"p"))
    """) == "100000\nb'parent' 100000\n"


@pytest.mark.parametrize("attempt", range(3))
def test_the_interpreter_exits_while_daemon_threads_wait_and_work(attempt):
    assert run_program(OPEN_ALL + """
    import logging
    logging.getLogger("verbcast").setLevel(verbcast.TRACE)
    verbcast.update_log_level()
    busy = threading.Semaphore(0)

    def repeat(step):
        step()
        busy.release()
        while True:
            step()

    for work in (endpoint.next_event, endpoint.receive, receiver.receive, team.barrier,
                 lambda: sender.send(bytearray(100_000)),
                 lambda: files.run(on_progress=lambda _: time.sleep(0.001)),
                 lambda: verbcast.Team(0, 2, lambda mine: threading.Event().wait())):
        threading.Thread(target=repeat, args=[work], daemon=True).start()
    for _ in range(4):
        busy.acquire()

    class Late:
        def __del__(self, sleep=time.sleep, handles=everything, write=os.write):
            sleep(0.05)  # Each thread now asks for the GIL of an interpreter that is exiting.
            for each in handles:
                each.close()
            write(1, b"closed")

    sys.modules["late"] = Late()
    """) == "closed"
