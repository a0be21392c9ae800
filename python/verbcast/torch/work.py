"""The handle of one collective on the team."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from . import internals
from .errors import CollectiveTimeout


class Work(dist.Work):  # type: ignore[misc]
    def __init__(self, results: Sequence[Any]) -> None:
        super().__init__()
        self._results = list(results)
        self._error: Exception | None = None
        self._done = threading.Event()
        self._future: Any = None  # Made only on request, since most callers only wait.
        self._lock = threading.Lock()

    def finish(self, error: Exception | None) -> None:
        with self._lock:
            self._error = error
            self._done.set()
            future = self._future
        # Its callbacks may wait for later collectives, which the caller's thread has to run.
        if future is not None:
            threading.Thread(target=self._resolve, args=(future,), name="verbcast.torch callback",
                             daemon=False).start()

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        """Raises what the collective failed with. A timeout here leaves it running."""
        seconds = timeout.total_seconds()
        if not self._done.wait(seconds if seconds > 0 else None):
            raise CollectiveTimeout(f"the collective did not complete within {seconds:g} s")
        if self._error:
            raise self._error
        return True

    def get_future(self) -> Any:
        with self._lock:
            if self._future is None:
                self._future = torch.futures.Future()
                if self._done.is_set():
                    self._resolve(self._future)
        return internals.fail_for_cxx_too(self._future)

    def is_completed(self) -> bool:
        return self._done.is_set()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Any]:
        self.wait()
        return self._results

    def _resolve(self, future: Any) -> None:
        if self._error:
            future.set_exception(self._error)
        else:
            future.set_result(self._results)
