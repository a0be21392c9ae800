"""The Python package on the test bed: the tests of tests/python, other hosts, and its types."""

import re
import sys
import textwrap

import pytest

from programs import ROOT
from testbed.process import run
from transfers import DATA

PACKAGE = {"PYTHONPATH": str(ROOT / "build/release/python")}
ON_ETHERNET = {**PACKAGE, "VERBCAST_INTERFACE": "eth0"}


def python(text, *arguments):
    return [sys.executable, "-c", "import sys, verbcast\n" + textwrap.dedent(text), *arguments]


@pytest.mark.parametrize("interface, modules", [
    ("local", [""]),
    ("eth0", ["test_datagrams.py", "test_streams.py", "test_teams.py", "test_transfers.py"])],
    ids=["shm", "udp"])
def test_the_package_passes_its_own_tests(host, tmp_path, interface, modules):
    host.run([sys.executable, "-m", "pytest", "--timeout=120", f"--basetemp={tmp_path}/inner",
              *(ROOT / "tests/python" / each for each in modules)],
             env={**PACKAGE, "VERBCAST_INTERFACE": interface}, cwd=ROOT, timeout=600)


@pytest.mark.parametrize("interface", ["", "eth0"])
def test_the_asyncio_example_runs(host, interface):
    lines = host.run([sys.executable, "-X", "dev", ROOT / "examples/asyncio_feed.py"],
                     env={**PACKAGE, "VERBCAST_INTERFACE": interface}).stdout.splitlines()
    assert sorted(lines, key=lambda line: line[0]) == [
        f"{name}: ACME {price}" for name in ("first", "second")
        for price in (101.5, 101.75, 101.25)]


def test_a_stream_is_repaired_into_lent_arrays_on_other_hosts(cluster, start):
    sender, *hosts = [cluster.add_host() for _ in range(3)]
    for each in hosts:
        each.lose(0.03)
    receivers = [start.program(each, python("""
        import numpy
        arrays = numpy.zeros((8, 100_000), int)
        with verbcast.StreamReceiver("239.7.1.1") as receiver:
            stream = receiver.receive(60).stream
            for number, row in enumerate(arrays):
                receiver.receive_into(stream, number, row)
            print(len(list(receiver.messages(60))), (arrays.flat == numpy.arange(800_000)).all())
        """), ON_ETHERNET) for each in hosts]
    repairs = sender.run(python("""
        import numpy
        with verbcast.StreamSender("239.7.1.1", min_receivers=2) as sender:
            for first in range(0, 800_000, 100_000):
                sender.send(numpy.arange(first, first + 100_000))
            sender.flush(60)
            print(sender.counters().retransmissions + sender.counters().parities)
        """), env=ON_ETHERNET).stdout
    assert [each.line() for each in receivers] == ["8 True"] * 2 and int(repairs) > 0


def test_files_pass_between_the_package_and_the_command(cluster, start, source, tmp_path):
    here, there = cluster.add_host(), cluster.add_host()
    get = start.verbcast(there, "get", "239.7.1.2", "-o", tmp_path / "there")
    here.run(python("verbcast.FileSender(sys.argv[1], '239.7.1.2').run(60)", source),
             env=ON_ETHERNET)
    assert get.wait() == 0
    put = start.verbcast(there, "put", tmp_path / "there", "239.7.1.3", "--receivers", 1)
    here.run(python("verbcast.FileReceiver(sys.argv[1], '239.7.1.3').run(60)", tmp_path / "back"),
             env=ON_ETHERNET)
    assert put.wait() == 0 and (tmp_path / "back").read_bytes() == DATA


def test_a_registered_buffer_is_sent_on_an_rdma_device(roce):
    assert roce.guests[0].run(python("""
        data = bytearray(range(256)) * 400
        with verbcast.StreamSender("any", min_receivers=1) as sender:
            with verbcast.StreamReceiver(sender.group) as receiver:
                sender.register_memory(data)
                sender.send(data)
                sender.finish()
                print(sender.fabric, sender.interface.rdma.link, [*receiver.messages(60)] == [data])
        """), env=ON_ETHERNET, timeout=180).stdout == "verbs roce_v2 True\n"


def test_the_extension_hides_its_copy_of_the_library():
    extension, = (ROOT / "build/release/python/verbcast").glob("_native.*.so")
    assert run(["nm", "-D", "--defined-only", "-j", extension]).stdout == "PyInit__native\n"


def test_mypy_finds_the_mistakes_in_a_users_program_and_no_others(tmp_path):
    program = textwrap.dedent("""\
        import mmap, verbcast
        with verbcast.StreamSender("any", interface="eth0", hop_limit=4) as sender:
            number: int = sender.send(mmap.mmap(-1, 8), timeout=1)
            sender.send("text")  # wrong
        verbcast.StreamSender("any", slow_receiver="drop")  # wrong
        for delivery in verbcast.StreamReceiver("any"):
            print(delivery.kind == "ended", bytes(delivery.payload))
            print(delivery.kind == "finished")  # wrong
        verbcast.Endpoint().receive().payload.decode().decode()  # wrong
        """)
    (tmp_path / "user.py").write_text(program)
    report = run(["env", f"PYTHONPATH={PACKAGE['PYTHONPATH']}", sys.executable, "-m", "mypy",
                  "--strict", "user.py"], cwd=tmp_path, check=False, timeout=300).stdout
    assert [int(each) for each in re.findall(r"^user.py:(\d+): error", report, re.M)] == [
        number for number, line in enumerate(program.splitlines(), 1) if "# wrong" in line], report
