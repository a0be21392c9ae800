"""How a process group's ranks agree on a network, and form a team there."""

import ipaddress
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._endpoint import find_interface, networks
from .._errors import Error, InvalidArgument
from .._team import Team
from . import internals

MODES = ("auto", "always", "never")


class Offer(NamedTuple):
    """What one rank tells the others."""

    host: str  # The same for ranks that share their network interfaces.
    mode: str
    named: bool  # By VERBCAST_INTERFACE.
    addresses: Sequence[Sequence[str]]  # Each as a prefix and its fabric, the best first.
    trouble: str


class GlooExchange:
    """A blocking allgather of bytes. It has the group's timeout, and notices a dead rank."""

    def __init__(self, gloo: Any) -> None:
        self._gloo = gloo

    def __call__(self, mine: bytes) -> list[bytes]:
        sizes = [int(each) for each in self._allgather([len(mine)], torch.int64)]
        blocks = self._allgather(list(mine.ljust(max(*sizes, 1), b"\0")), torch.uint8)
        return [bytes(block[:size].tolist()) for block, size in zip(blocks, sizes)]

    def _allgather(self, values: list[int], dtype: Any) -> list[Any]:
        mine = torch.tensor(values, dtype=dtype, device="cpu")
        blocks = [torch.empty_like(mine) for _ in range(self._gloo.size())]
        self._gloo.allgather([blocks], [mine]).wait()
        return blocks


def form(gloo: Any) -> tuple[Team | None, str]:
    """The team, unless none is wanted, and the mode that holds for all.

    All ranks call it together. If the team cannot form, all raise Error or TimeoutError.
    """
    exchange = GlooExchange(gloo)
    offers = [Offer(*json.loads(each)) for each in exchange(json.dumps(own_offer()).encode())]
    mode = max((offer.mode for offer in offers), key=MODES.index)
    if mode == "never" or len(offers) == 1:
        return None, "never"
    for rank, offer in enumerate(offers):
        if offer.trouble:
            raise Error(f"rank {rank}: {offer.trouble}", "unsupported")
    interface = choose_interfaces(offers)[gloo.rank()]
    return Team(gloo.rank(), gloo.size(), exchange, interface=interface), mode


def own_offer() -> Offer:
    """It never raises, since the other ranks would wait for this one."""
    mode = os.environ.get("VERBCAST_TORCH") or "auto"
    name = os.environ.get("VERBCAST_INTERFACE", "")
    try:
        if mode not in MODES:
            raise InvalidArgument(f"VERBCAST_TORCH is {mode!r}, and not auto, always or never")
        if mode != "always" and internals.release() not in internals.TESTED_VERSIONS:
            raise Error(f"it has PyTorch {torch.__version__}, and the backend was tested with "
                        f"{', '.join(internals.TESTED_VERSIONS)}; VERBCAST_TORCH=always tries "
                        "it all the same")
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        addresses = [(address, interface.fabric)
                     for interface in ([find_interface(name)] if name else networks())
                     for address in interface.addresses
                     if not ipaddress.ip_interface(address).is_link_local]
        return Offer(f"{boot} {os.readlink('/proc/self/ns/net')}", mode, bool(name), addresses, "")
    except (Error, OSError) as error:
        return Offer("", mode if mode in MODES else "auto", False, [], str(error))


def choose_interfaces(offers: Sequence[Offer]) -> list[str | None]:
    """Each rank's `interface`: its own address on the best subnet that all share.

    None stands for VERBCAST_INTERFACE. Ranks that are all on one host use shared memory.
    """
    if all(offer.named for offer in offers):
        return [None] * len(offers)
    if len({offer.host for offer in offers}) == 1 and not any(offer.named for offer in offers):
        return ["local"] * len(offers)
    for prefix, fabric in offers[0].addresses:
        chosen = _addresses_on(prefix, fabric, offers)
        if chosen:
            return [None if offer.named else address for offer, address in zip(offers, chosen)]
    raise Error("no subnet has all ranks on one fabric; VERBCAST_INTERFACE names the interface",
                "no_such_interface")


def _addresses_on(prefix: str, fabric: str, offers: Sequence[Offer]) -> list[str]:
    """One for each rank in the subnet of `prefix`, or none at all."""
    subnet = ipaddress.ip_interface(prefix).network
    owners: dict[str, str] = {}
    chosen = []
    for offer in offers:
        for its_prefix, its_fabric in offer.addresses:
            candidate = ipaddress.ip_interface(its_prefix)
            # A container bridge has the same subnet on every host, but also the same address.
            if (candidate.network == subnet and its_fabric == fabric
                    and owners.setdefault(str(candidate.ip), offer.host) == offer.host):
                chosen.append(str(candidate.ip))
                break
        else:
            return []
    return chosen
