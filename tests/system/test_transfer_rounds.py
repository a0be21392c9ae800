"""A bad host costs only itself, and what it has missed travels once more, and no more."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from programs import PATIENCE, json_lines
from testbed import wait_until
from testbed.faults import cable_pulled
from transfers import DATA, GROUP, MIB, OLD, assert_alone_with, fill
from trees import CHUNK, make, small_files, snapshot, transfer

PATIENT = ("--deadline", 10 * PATIENCE)


def partial_in(folder, size=1):
    """Waits until a partial file there has grown to `size`."""
    def found():
        return [path for path in folder.glob(".verbcast-1-*") if path.stat().st_size >= size]
    wait_until(found, "a partial file")
    return found()[0]


@pytest.fixture
def tree(tmp_path):
    root = make(tmp_path / "tree", small_files(100))
    fill(root / "large", 16 * MIB)
    return root


@pytest.mark.parametrize("how", ["get is killed", "get is interrupted", "put is interrupted"])
@pytest.mark.parametrize("lone", [False, True])
def test_an_interrupted_copy_resumes(run, host, tree, tmp_path, how, lone):
    folder = make(tmp_path / "copy", {})
    what, output = (tree / "large", folder / "large") if lone else (tree, folder)
    getting = run(host, "get", GROUP, "-o", output)
    putting = run(host, "put", what, GROUP, "--receivers", 1, "--max-rate", "40M")
    partial = partial_in(folder, 2 * MIB)
    (putting if "put" in how else getting).process.send_signal(
        signal.SIGKILL if "killed" in how else signal.SIGINT)
    getting.process.wait(PATIENCE)
    putting.process.kill()
    kept = partial.stat().st_size // CHUNK * CHUNK
    assert kept > MIB and not (folder / "large").exists()
    done = transfer(run, host, what, output)
    assert done.got["received_bytes"] == 16 * MIB - kept + (0 if lone else 100 * 900)
    if lone:
        assert_alone_with(what.read_bytes(), output)
    else:
        assert snapshot(folder) == snapshot(tree)


STORED = Path(__file__).with_name("resume-1")
STORED_SOURCE = b"".join(b"%07d\n" % line for line in range(600_000))


def resume(run, host, tmp_path, tamper=lambda partial: None):
    """From what version 1 of the format has kept. Gives the bytes that did not have to travel."""
    tree = make(tmp_path / "tree", {"shards/weights": STORED_SOURCE})
    copy = Path(shutil.copytree(STORED, tmp_path / "copy"))
    tamper(next(copy.glob("shards/.verbcast-1-*")))
    done = transfer(run, host, tree, copy, get=["--name", "node1"])
    assert snapshot(copy) == snapshot(tree)
    return len(STORED_SOURCE) - done.got["received_bytes"]


def test_what_version_1_has_kept_is_resumed(run, host, tmp_path):
    assert resume(run, host, tmp_path) == CHUNK


@pytest.mark.parametrize("how, spared", [("a bit", 0), ("cut", 0), ("longer", CHUNK), ("link", 0),
                                         ("hard link", 0), ("pipe", 0)])
def test_a_damaged_partial_file_costs_only_time(run, host, tmp_path, target, how, spared):
    def tamper(partial):
        content = partial.read_bytes()
        partial.unlink()
        {"a bit": lambda: partial.write_bytes(b"1" + content[1:]),
         "cut": lambda: partial.write_bytes(content[:1000]),
         "longer": lambda: partial.write_bytes(content + 8 * DATA),
         "link": lambda: partial.symlink_to(target),
         "hard link": lambda: os.link(target, partial),
         "pipe": lambda: os.mkfifo(partial)}[how]()

    assert resume(run, host, tmp_path, tamper) == spared
    assert_alone_with(OLD, target)


def test_old_data_in_a_partial_file_does_not_show_in_a_hole(run, host, tmp_path):
    tree = make(tmp_path / "tree", {"shards/weights": b"start"})
    os.truncate(tree / "shards/weights", 5 * MIB)
    copy = Path(shutil.copytree(STORED, tmp_path / "copy"))
    transfer(run, host, tree, copy, get=["--name", "node1"])
    assert snapshot(copy) == snapshot(tree)


class Three:
    """A folder on its way to two hosts that are well, and to one that the test troubles."""

    def __init__(self, run, cluster, tree, rate=100):
        sender, *hosts = (cluster.add_host() for _ in range(4))
        self.tree, self.host = tree, hosts[2]
        self.copies = [tree.with_name(host.name) for host in hosts]
        for host in (sender, *hosts[:2]):
            host.shape(100)
        self.host.shape(rate)
        *self.well, self.troubled = (
            run(host, "get", GROUP, "-o", copy, *PATIENT)
            for host, copy in zip(hosts, self.copies))
        self.putting = run(sender, "put", tree, GROUP, "--receivers", 3, "--json", *PATIENT)
        partial_in(self.copies[2])

    def await_the_others(self):
        for getting in self.well:
            getting.end()

    def await_all(self):
        self.troubled.end()
        *events, result = json_lines(self.putting.end().output)
        assert [snapshot(copy) for copy in self.copies] == 3 * [snapshot(self.tree)]
        assert result["rounds"] >= 2
        return events


def test_a_host_that_is_cut_off_holds_nobody_up_and_catches_up(run, cluster, tree):
    three = Three(run, cluster, tree)
    with cable_pulled(three.host):
        three.await_the_others()
    three.await_all()


def test_a_stopped_host_holds_nobody_up_and_catches_up(run, cluster, tree):
    three = Three(run, cluster, tree)
    three.troubled.process.send_signal(signal.SIGSTOP)
    three.await_the_others()
    three.troubled.process.send_signal(signal.SIGCONT)
    three.await_all()


def test_a_host_with_a_slow_link_holds_nobody_up_and_catches_up(run, cluster, tree):
    three = Three(run, cluster, tree, rate=5)
    three.await_the_others()
    assert not (three.copies[2] / "large").exists()
    three.host.shape(None)
    deferred, = (each for each in three.await_all() if each["event"] == "deferred")
    assert deferred["name"] == three.host.name and "its link" in deferred["reason"]


def test_a_host_with_a_slow_output_holds_nobody_up_and_catches_up(run, host, source, target):
    fill(source, 32 * MIB)
    well = run(host, "get", GROUP, "-o", target, *PATIENT)
    slow = run(host, "get", GROUP, "-o", "-", "--name", "slow", *PATIENT)
    putting = run(host, "put", source, GROUP, "--receivers", 2, "--max-rate", "150M", *PATIENT)
    taken = b""

    def reads_until_the_other_is_done():
        nonlocal taken
        taken += slow.process.stdout.read(16384)
        return well.process.poll() is not None

    wait_until(reads_until_the_other_is_done, "the other receiver")
    assert len(taken) < 24 * MIB
    well.end()
    assert taken + slow.end().output == target.read_bytes() == source.read_bytes()
    putting.end(0, "will catch up: its disk")


def test_a_source_that_changes_before_a_later_round_gives_no_torn_copy(run, cluster, tree):
    three = Three(run, cluster, tree)
    with cable_pulled(three.host):
        three.await_the_others()
        with open(tree / "large", "r+b") as large:
            large.write(b"changed")
    three.troubled.end(1, "'large' changed")
    three.putting.end(1)
    assert {*snapshot(tree)} - {*snapshot(three.copies[2])} == {"large"}
    assert not list(three.copies[2].glob(".*"))


def test_put_starts_with_those_present_and_a_latecomer_catches_up(run, host, tree, tmp_path):
    early = run(host, "get", GROUP, "-o", tmp_path / "early")
    putting = run(host, "put", tree, GROUP, "--receivers", 3, "--min-receivers", 1, "--wait", 0.2)
    early.until("found a sender")
    early.process.send_signal(signal.SIGSTOP)
    run(host, "get", GROUP, "-o", tmp_path / "late").end()
    early.process.send_signal(signal.SIGCONT)
    early.end()
    assert "2 of 3 receivers have" in putting.end(1, "1 never came").said
    assert snapshot(tmp_path / "early") == snapshot(tmp_path / "late") == snapshot(tree)


def test_a_receiver_that_is_started_again_takes_its_own_place(run, host, tree, tmp_path):
    copy = tmp_path / "copy"
    killed = run(host, "get", GROUP, "-o", copy)
    putting = run(host, "put", tree, GROUP, "--receivers", 1, "--max-rate", "60M", *PATIENT)
    partial_in(copy)
    killed.process.kill()
    run(host, "get", GROUP, "-o", copy).end()
    putting.end(0, "lost its place")
    assert snapshot(copy) == snapshot(tree)


def test_the_place_of_one_that_has_confirmed_is_not_given_again(run, host, source, target):
    stopped = run(host, "get", GROUP, "-o", "-", *PATIENT)
    putting = run(host, "put", source, GROUP, "--receivers", 2, *PATIENT)
    run(host, "get", GROUP, "-o", "/dev/null").end()
    run(host, "get", GROUP, "-o", target).end(1, "began without this receiver")
    assert stopped.end().output == DATA
    putting.end()
    assert_alone_with(OLD, target)


def test_a_failed_receivers_place_is_not_for_a_loop_and_hides_no_failure(run, host, source, target):
    get = (host, "get", GROUP, *PATIENT, "--name")
    slow, failing = (run(*get, name, "-o", "-") for name in ("slow", "failing"))
    putting = run(host, "put", source, GROUP, "--receivers", 3, *PATIENT)
    run(*get, "looping", "-o", "/dev/null").end()
    failing.process.stdout.close()
    putting.until("failed")
    run(*get, "looping", "-o", target).end(1, "has had this transfer")
    run(*get, "surplus", "-o", "/dev/null").end()
    slow.end()
    putting.end(1, "3 of 3")
    assert_alone_with(OLD, target)


def test_a_latecomer_outlasts_a_window_that_takes_longer_than_the_deadline(run, host, source):
    early = run(host, "get", GROUP, "-o", source.with_name("early"))
    putting = run(host, "put", source, GROUP, "--receivers", 2, "--wait", 0, "--max-rate", "2M",
                  "--deadline", 2)
    partial_in(source.parent)
    late = run(host, "get", GROUP, "-o", "-", "--name", "late")
    assert late.end().output == DATA
    early.end()
    putting.end()


def test_a_label_picks_its_transfer_and_takes_no_place_in_another(run, host, source, target):
    other = source.with_name("other")
    other.write_bytes(b"other")
    first = run(host, "put", other, GROUP, "--receivers", 1, "--label", "first")
    impatient = run(host, "get", GROUP, "-o", target, "--label", "third", "--timeout", 1)
    getting = run(host, "get", GROUP, "-o", target, "--label", "second")
    impatient.end(3, "another label")
    run(host, "put", source, GROUP, "--receivers", 1, "--label", "second").end()
    getting.end()
    assert_alone_with(DATA, target)
    assert run(host, "get", GROUP, "-o", "-").end().output == b"other"
    first.end()
