"""The ways in which a node loses its network. Each lasts for the body of a `with`."""

import contextlib
from collections.abc import Callable, Iterator

from .guest import Guest
from .node import Node

Fault = Callable[[Node], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def _between(cause: Callable[[], object], cure: Callable[[], object]) -> Iterator[None]:
    cause()
    try:
        yield
    finally:
        cure()


def _restore(node: Node) -> None:
    node.bring_up()
    if isinstance(node, Guest):
        node.await_device()


def link_down(node: Node) -> contextlib.AbstractContextManager[None]:
    return _between(lambda: node.run(["ip", "link", "set", node.interface, "down"]),
                    lambda: _restore(node))


def cable_pulled(node: Node) -> contextlib.AbstractContextManager[None]:
    return _between(lambda: node.carrier(False), lambda: node.carrier(True))


def address_removed(node: Node) -> contextlib.AbstractContextManager[None]:
    return _between(
        lambda: node.run(["ip", "address", "delete", f"{node.ipv4}/24", "dev", node.interface]),
        lambda: _restore(node))


def interface_deleted(node: Node) -> contextlib.AbstractContextManager[None]:
    return _between(node.delete_interface, node.create_interface)


def device_deleted(node: Node) -> contextlib.AbstractContextManager[None]:
    assert isinstance(node, Guest)
    return _between(node.delete_device, node.create_device)


def faults_of(node: Node) -> list[Fault]:
    """Those that the node's programs notice."""
    return [link_down, address_removed, interface_deleted,
            device_deleted if isinstance(node, Guest) else cable_pulled]
