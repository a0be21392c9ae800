"""Churns joins and leaves under checked streams, with restarts, pauses, strangers, outages and
loss, several at once. Exits with 1 on one wrong byte, on a hang, if a member whose own path works
is evicted or starved, or if memory, descriptors or groups grow."""

import argparse
import collections
import contextlib
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from testbed import Cluster, Node, faults

from .member import PROGRAMS, Failure, Member

# What a member that follows no stream may hold beyond what it held at the first rest. How much of
# its rings it has touched, and how many parities it has had to work out at once, is a matter of
# chance.
SLACK = {"descriptors": 4, "mappings": 16, "groups": 0, "heap KiB": 1024, "resident KiB": 32768}
SECONDS_TO_RECOVER = 60
SECONDS_TO_LET_GO = 3
SECONDS_TO_STARVE = 10


@contextlib.contextmanager
def loss(nodes: list[Node], probability: float) -> Iterator[None]:
    for node in nodes:
        node.lose(probability)
    yield
    for node in nodes:
        node.lose(0)


@contextlib.contextmanager
def stranger(node: Node) -> Iterator[None]:
    """On the streams' group: a get that tries to join them, and datagrams that are no stream's."""
    script = '"$0" send "$@" not a stream; exec timeout 2 "$0" get "$@" -o /dev/null'
    process = node.popen(["sh", "-c", script, PROGRAMS / "verbcast", "239.9.8.7", "-i",
                          node.interface], stderr=subprocess.DEVNULL)
    yield
    process.wait()


class Soak:
    """Some members are never killed, so that whatever they leak adds up. Two of those are spared
    every fault but a mild loss, and must always hear each other."""

    def __init__(self, cluster: Cluster, options: argparse.Namespace) -> None:
        self._chance = random.Random(options.seed)
        self._nodes: list[Node] = [cluster.add_host(), cluster.add_host()]
        if options.guest:
            self._nodes += cluster.add_guests(1)
        places = [(node, node.interface) for node in self._nodes] + [(self._nodes[0], "local")]
        self._lasting = [self._start(*place, options.flaw) for place in places]
        self._spared = [self._start(host, host.interface, options.flaw)
                        for host in (cluster.add_host(), cluster.add_host())]
        self._lasting += self._spared
        self._mortal = [self._start(*place) for place in places]
        self._first: list[dict[str, int]] = []
        self.done: collections.Counter[str] = collections.Counter()

    def begin(self) -> None:
        for member, other in zip(self._spared, reversed(self._spared)):
            member.ask(f"watch {other.ask()['stream']}")

    def other_failures(self) -> list[str]:
        """One member's end makes others fail, so the first to be noticed may not be the cause."""
        return [f"{member} failed too: {words}" for member in self._lasting + self._mortal
                if (words := member.last_words())]

    def _start(self, node: Node, interface: str, flaw: str = "") -> Member:
        return Member(node, interface, self._chance.getrandbits(32), flaw)

    def disturb(self) -> None:
        """Faults of different kinds, and then a look at those whom they should not have hit."""
        kinds = self._chance.sample(["restart", "pause", "stranger", "outage", "loss"],
                                    self._chance.randint(1, 3))
        victims = self._chance.sample(range(len(self._mortal)), 2)
        node, other = self._chance.sample(self._nodes, 2)
        with contextlib.ExitStack() as during:
            if "restart" in kinds:
                victim = self._mortal[victims[0]]
                victim.ask()
                victim.kill()
                self._mortal[victims[0]] = self._start(victim.node, victim.interface)
            if "pause" in kinds:
                during.enter_context(self._mortal[victims[1]].stopped())
            if "stranger" in kinds:
                during.enter_context(stranger(other))
            if "loss" in kinds:
                during.enter_context(loss([other], self._chance.choice([0.01, 0.1, 0.5])))
                during.enter_context(loss([each.node for each in self._spared], 0.04))
            if "outage" in kinds:
                during.enter_context(self._chance.choice(faults.faults_of(node))(node))
            # Now and then for longer than the streams' deadline.
            time.sleep(self._chance.choice([0, 0.05, 0.2, 0.2, 0.5, 2]))
            for member in self._spared:
                had = member.ask()["watched"]
                self._await(lambda: "" if member.ask()["watched"] > had else f"{member} starves",
                            SECONDS_TO_STARVE)
        self.done.update(kinds)
        time.sleep(self._chance.random() / 2)
        for member in self._lasting + self._mortal:
            member.ask()

    def rest(self) -> list[dict[str, int]]:
        """With the network whole, everybody must hear everybody, and hold what it held before."""
        everyone = self._lasting + self._mortal
        before = [member.ask("rest")["bytes"] for member in everyone]
        for member, checked in zip(everyone, before):
            self._await(lambda: self._silence(member, checked), SECONDS_TO_RECOVER)
        for member in self._lasting:
            member.ask("forget")  # A stream's buffers come and go with its messages.
        self._first = self._first or [member.holdings() for member in self._lasting]
        for member, first in zip(self._lasting, self._first):
            self._await(lambda: self._growth(member, first), SECONDS_TO_LET_GO)
        report = [{**member.ask(), **member.holdings()} for member in self._lasting]
        for member in everyone:
            member.ask("churn")
        return report

    def _silence(self, member: Member, checked: int) -> str:
        senders = sum(each.interface == member.interface for each in self._lasting + self._mortal)
        for each in self._spared:
            each.ask()  # One that has failed meanwhile explains the silence better.
        status = member.ask()
        if status["streams"] == senders and status["bytes"] > checked:
            return ""
        return (f"{member} follows {status['streams']} of {senders} streams, and has had "
                f"{status['bytes'] - checked} bytes since the network came back")

    @staticmethod
    def _growth(member: Member, first: dict[str, int]) -> str:
        return "; ".join(f"{name} of {member} grew from {first[name]} to {count}"
                         for name, count in member.holdings().items()
                         if count > first[name] + SLACK[name])

    @staticmethod
    def _await(complaint: Callable[[], str], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while text := complaint():
            if time.monotonic() > deadline:
                raise Failure(text)
            time.sleep(0.05)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    parser.add_argument("--guest", action="store_true", help="add a Soft-RoCE machine")
    parser.add_argument("--rest-after", type=float, default=60, help="seconds between checks")
    parser.add_argument("--flaw", choices=["byte", "descriptor", "eviction"], default="",
                        help="have the members go wrong, to see that it is noticed")
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    with Cluster() as cluster:
        soak = Soak(cluster, options)
        try:
            soak.begin()
            print(*soak.rest(), sep="\n", flush=True)
            end = time.monotonic() + options.seconds
            while (now := time.monotonic()) < end:
                while time.monotonic() < min(end, now + options.rest_after):
                    soak.disturb()
                print(dict(soak.done), *soak.rest(), sep="\n", flush=True)
        except Failure as failure:
            print(f"failed: {failure}", *soak.other_failures(), sep="\n")
            return 1
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
