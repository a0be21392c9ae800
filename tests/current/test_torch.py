"""The torch.distributed backend, and tensors of PyTorch's, with conda-forge's PyTorch.

To import it takes seconds, so three ranks on three hosts serve all of these tests.
"""

import os
import re
import signal

import pytest

from programs import ROOT
from remote import ENV, Remote, call_all
from testbed import Cluster, wait_until

# Another release is tried by naming its interpreter.
PYTHON = os.environ.get("VERBCAST_TORCH_PYTHON", ROOT / "build/current/pytorch-cpu/bin/python")
ALWAYS = {"VERBCAST_TORCH": "always"}
HAS_TEAM = [[True, []]] * 3
pytestmark = pytest.mark.xdist_group("torch")


class Job:
    def __init__(self):
        self.cluster = Cluster()
        self.ranks = [
            Remote(self.cluster.add_host(), ROOT / "tests/current/torch_rank.py", PYTHON,
                   {"RANK": rank, "WORLD_SIZE": 3, "GLOO_SOCKET_IFNAME": "eth0",
                    "PYTHONWARNINGS": "ignore"}) for rank in range(3)]

    def start(self, **options):
        return self.all("start", self.store, **options)

    def all(self, name, *arguments, **keywords):
        return call_all(self.ranks, name, *arguments, **keywords)


@pytest.fixture(scope="module")
def jobs():
    made = []
    yield made
    for each in made:
        each.cluster.close()


@pytest.fixture
def job(jobs, tmp_path, request):
    """The ranks of the last test, unless that has failed."""
    failures = request.session.testsfailed
    if not jobs:
        jobs.append(Job())
    current = jobs.pop()
    current.store = str(tmp_path / "store")
    yield current
    if request.session.testsfailed > failures:
        current.cluster.close()
    else:
        current.all("stop")
        jobs.append(current)


@pytest.mark.parametrize("check", ["every_dtype_and_layout", "a_model_with_tied_weights",
                                   "between_numpy_and_pytorch", "what_is_not_plain"])
def test_tensors_carries_or_refuses(job, check):
    job.ranks[0].call("check_tensors", check)


@pytest.mark.parametrize("check, by_multicast", [
    ("broadcasts", {"broadcast"}), ("allgathers", {"allgather"}), ("what_gloo_does", {"barrier"}),
    ("wrong_arguments", set()), ("objects", {"broadcast", "allgather"}),
    ("subgroups", {"broadcast"}), ("asynchronous_calls", {"broadcast"}),
    ("beside_gloos_asynchronous_calls", {"barrier", "broadcast"}),
    ("data_parallel", {"broadcast", "allgather"})])
def test_results_are_those_of_gloo(job, check, by_multicast):
    assert job.start(env=ALWAYS) == HAS_TEAM
    job.all(check)
    assert [set(each) for each in job.all("multicast_calls")] == [by_multicast] * 3


def test_a_broadcast_leaves_its_root_once_and_needs_no_setting(job):
    def sent():
        return int(job.ranks[1].node.run(["cat", "/sys/class/net/eth0/statistics/tx_bytes"]).stdout)

    assert job.start() == HAS_TEAM
    before = sent()
    assert job.all("broadcast", 1, 1 << 20) == [[1]] * 3
    assert 8 << 20 < sent() - before < 12 << 20


def test_small_allgathers_and_barriers_go_to_the_team_and_large_allgathers_to_gloo(job):
    job.start()
    job.all("allgathers")
    job.all("barrier")
    assert job.all("multicast_calls") == [{"allgather": 2 * 3, "barrier": 1}] * 3


def test_collectives_on_one_tensor_keep_their_order_between_the_team_and_gloo(job):
    job.start()
    for rank in job.ranks:  # In turn, so that the root is far ahead of the sum.
        rank.call("begin_chain")
    assert job.all("end_chain") == [[18]] * 3


def test_a_timeout_of_one_wait_leaves_the_collective_running(job):
    job.start()
    root, *others = job.ranks
    for rank in others:
        rank.call("begin_broadcast", 0)
        rank.begin("wait_broadcast", 0.05).failure("TimeoutError", "RuntimeError")
    root.call("begin_broadcast", 0)
    assert job.all("wait_broadcast") == [0] * 3


def test_a_callback_that_waits_for_a_later_collective_gets_it(job):
    job.start()
    root, *others = job.ranks
    call_all(others, "begin_impatient_callback")
    for _ in range(2):
        root.call("broadcast", 0)
    for rank in others:
        rank.call("wait_callback")


@pytest.mark.parametrize("is_set_later", [False, True])
def test_the_groups_timeout_fails_a_collective_and_all_after_it(job, is_set_later):
    waiter = job.ranks[1]
    job.all("stop")  # The timeout is for the start too, so all must have imported PyTorch.
    job.start(timeout=600 if is_set_later else 4)
    if is_set_later:
        waiter.call("set_timeout", 0.2)
    for call in (("broadcast", 0), ("barrier",)):
        text, _ = waiter.begin(*call).failure("TimeoutError", "RuntimeError")
        assert "broadcast failed at rank 1" in text and "rank 0" in text
    assert "rank 1" in job.ranks[2].begin("broadcast", 1).failure("Error")[0]


def test_ranks_that_disagree_on_a_size_get_an_error(job):
    job.start()
    job.ranks[0].call("broadcast", 0, 5)
    for rank in job.ranks[1:]:
        rank.begin("broadcast", 0, 6).failure("Error", "RuntimeError")


@pytest.mark.parametrize("victim", [0, 2])
def test_a_dead_rank_is_an_error_at_all_others(job, victim):
    child = job.ranks[victim].call("in_a_child", job.store, "dies")
    blocking, waiting = others = [each for each in job.ranks if each is not job.ranks[victim]]
    call_all(others, "start", job.store, 600)
    call_all(others, "barrier")
    blocking.begin("broadcast", victim)
    waiting.call("begin_broadcast", victim)
    os.kill(child, signal.SIGKILL)
    for text, _ in (blocking.failure("Error", "RuntimeError"),
                    waiting.begin("wait_broadcast").failure("Error", "RuntimeError"),
                    waiting.begin("wait_future").failure("RuntimeError")):
        assert f"rank {victim} has died" in text


def test_a_rank_that_fails_with_a_collective_pending_exits(job):
    failing, *others = job.ranks
    failing.call("in_a_child", job.store, "fails")
    call_all(others, "start", job.store)
    wait_until(lambda: failing.call("children_have_ended"), "the rank to exit")


def test_a_root_that_exits_at_once_still_repairs_what_was_lost(job):
    root, *others = job.ranks
    root.call("in_a_child", job.store, "exits")
    others[0].node.lose(0.05)
    call_all(others, "start", job.store)
    assert call_all(others, "broadcast", 0, 200_000) == [[0]] * 2
    others[0].node.lose(0)


@pytest.mark.parametrize("options, reason", [
    ({"env": {"VERBCAST_INTERFACE": "absent0"}}, "rank 2: .*absent0"),
    ({"env": {"VERBCAST_TORCH": "yes"}}, "rank 2: VERBCAST_TORCH is 'yes'"),
    ({"torch_version": "9.1.0"}, "rank 2: it has PyTorch 9.1.0"),
    ({"env": {"VERBCAST_TORCH": "never"}}, None), ({}, "multicast.*rank 2|rank 2.*multicast")])
def test_gloo_does_everything_after_one_warning_if_one_rank_cannot_join(job, options, reason):
    *others, odd = job.ranks
    job.cluster.pass_multicast(odd.node, bool(options))
    groups = 2 if options else 1  # To find that multicast does not arrive takes seconds.
    odd.begin("start", job.store, groups=groups, **options)
    formed, warned = zip(*call_all(others, "start", job.store, groups=groups), odd.value())
    job.cluster.pass_multicast(odd.node, True)
    assert not any(formed) and [len(each) for each in warned] == [bool(reason), 0, 0]
    assert not reason or re.search(reason, warned[0][0].partition("cannot use multicast")[2])
    job.all("objects")
    job.all("data_parallel")


@pytest.mark.parametrize("interface, fabric", [("", "shm"), ("eth0", "udp")])
def test_ranks_on_one_host_share_memory_unless_an_interface_is_named(job, interface, fabric):
    host, env = job.ranks[0], {"VERBCAST_INTERFACE": interface}
    for rank in (0, 1):
        host.call("in_a_child", job.store, "exits", rank, env)
    assert host.call("start", job.store, env=env, rank=2) == HAS_TEAM[0]
    assert host.call("fabric") == fabric and host.call("broadcast", 0, 200_000) == [0]


def test_the_network_is_a_subnet_that_all_hosts_share(job):
    rank, bridge = job.ranks[0], "172.17.0.1/16"
    assert rank.call("choose_interfaces", ["a", bridge, "10.1.0.1/24", "10.2.0.1/24"],
                     ["a", bridge, "10.1.0.1/24", "10.2.0.1/24"],
                     ["b", bridge, "10.2.0.2/24"]) == ["10.2.0.1", "10.2.0.1", "10.2.0.2"]
    assert rank.call("choose_interfaces", ["a", bridge], ["a", bridge]) == ["local"] * 2
    rank.begin("choose_interfaces", ["a", bridge], ["b", bridge])
    assert "no subnet" in rank.failure("Error")[0]


def test_the_example_updates_its_workers(cluster):
    lines = cluster.add_host().run([PYTHON, ROOT / "examples/trainer.py"], env=ENV).stdout
    trained = re.findall(r"trainer: (version \d has error (.*)), and reached 3 workers", lines)
    assert len(trained) == 3 and float(trained[2][1]) < float(trained[0][1])
    assert all(lines.count(f"worker: {text}\n") == 3 for text, _ in trained)
