"""One timeout for a call that waits several times."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from ._errors import InvalidArgument


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise InvalidArgument(f"a timeout must be None or at least 0, not {timeout}")
        self.timeout = timeout
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float | None:
        """The timeout for the next wait."""
        left = max(self._end - time.monotonic(), 0)
        return left if left < threading.TIMEOUT_MAX else None

    def passed(self, by: float = 0) -> bool:
        return time.monotonic() >= self._end + by

    @contextlib.contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        left = self.left()
        if not lock.acquire(timeout=-1 if left is None else left):
            raise TimeoutError(f"another thread's call did not end within {self.timeout:g} s")
        try:
            yield
        finally:
            lock.release()
