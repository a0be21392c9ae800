"""Sends versions of a dictionary of NumPy arrays or PyTorch tensors to many subscribers at once.

    with tensors.Publisher("239.1.2.3", interface="eth0", min_receivers=8) as out:
        out.publish(model.state_dict(), version=7)

    with tensors.Subscriber("239.1.2.3", interface="eth0") as feed:
        feed.receive(into=model.state_dict(), timeout=60)

Nothing is pickled, and neither library is imported until one of its tensors is needed.
"""

from .errors import HalfUpdated, HalfUpdatedTimeout, Refused, Unsupported
from .publisher import Publisher, Receipt
from .subscriber import Subscriber, Update

__all__ = ["HalfUpdated", "HalfUpdatedTimeout", "Publisher", "Receipt", "Refused", "Subscriber",
           "Unsupported", "Update"]
