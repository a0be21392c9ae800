"""A publisher and a subscriber in one process, on shared memory."""

import concurrent.futures
import contextlib

from programs import PATIENCE
from verbcast import tensors


class Pair(contextlib.ExitStack):
    def __init__(self, **subscriber_options):
        super().__init__()
        self.thread = self.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        self.out = self.enter_context(tensors.Publisher("any", interface="local", min_receivers=1))
        self.feed = self.enter_context(
            tensors.Subscriber(self.out.group, interface="local", **subscriber_options))

    def carry(self, state, into=None, version=None):
        """The subscriber's update. The publisher's receipt is kept."""
        publishing = self.thread.submit(self.out.publish, state, version, timeout=PATIENCE)
        try:
            return self.feed.receive(PATIENCE, into=into)
        finally:
            self.receipt = publishing.result()
