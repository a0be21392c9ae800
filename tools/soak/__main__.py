"""Churns joins, leaves, kills, outages and loss under checked streams. Exits with 1 on one wrong
byte, on a hang, or if memory, descriptors or groups grow."""

import argparse
import collections
import random
import sys
import time
from collections.abc import Callable

from testbed import Cluster, Node, faults

from .member import Failure, Member

# What a member that follows no stream may hold beyond what it held at the first rest. How much of
# its rings it has touched, and how many parities it has had to work out at once, is a matter of
# chance.
SLACK = {"descriptors": 4, "mappings": 16, "groups": 0, "heap KiB": 1024, "resident KiB": 32768}
SECONDS_TO_RECOVER = 60
SECONDS_TO_LET_GO = 3


class Soak:
    """Half of the members are never killed, so that whatever they leak adds up."""

    def __init__(self, cluster: Cluster, options: argparse.Namespace) -> None:
        self._chance = random.Random(options.seed)
        self._nodes: list[Node] = [cluster.add_host(), cluster.add_host()]
        if options.guest:
            self._nodes += cluster.add_guests(1)
        places = [(node, node.interface) for node in self._nodes] + [(self._nodes[0], "local")]
        self._lasting = [self._start(*place, options.flaw) for place in places]
        self._mortal = [self._start(*place) for place in places]
        self._first: list[dict[str, int]] = []
        self.done: collections.Counter[str] = collections.Counter()

    def _start(self, node: Node, interface: str, flaw: str = "") -> Member:
        return Member(node, interface, self._chance.getrandbits(32), flaw)

    def disturb(self) -> None:
        node = self._chance.choice(self._nodes)
        kind = self._chance.choice(["kill", "outage", "outage", "loss"])
        # Now and then for longer than the streams' deadline.
        seconds = self._chance.choice([0, 0.05, 0.2, 0.2, 0.5, 2])
        if kind == "kill":
            victim = self._mortal.pop(self._chance.randrange(len(self._mortal)))
            victim.ask()
            victim.kill()
            self._mortal.append(self._start(victim.node, victim.interface))
        elif kind == "outage":
            fault = self._chance.choice(faults.faults_of(node))
            kind = fault.__name__
            with fault(node):
                time.sleep(seconds)
        else:
            node.lose(self._chance.choice([0.01, 0.1, 0.5]))
            time.sleep(seconds)
            node.lose(0)
        self.done[kind] += 1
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
    parser.add_argument("--flaw", choices=["byte", "descriptor"], default="",
                        help="have the members go wrong, to see that it is noticed")
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    with Cluster() as cluster:
        try:
            soak = Soak(cluster, options)
            print(*soak.rest(), sep="\n", flush=True)
            end = time.monotonic() + options.seconds
            while (now := time.monotonic()) < end:
                while time.monotonic() < min(end, now + options.rest_after):
                    soak.disturb()
                print(dict(soak.done), *soak.rest(), sep="\n", flush=True)
        except Failure as failure:
            print(f"failed: {failure}")
            return 1
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
