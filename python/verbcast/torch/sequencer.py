"""Runs a team's collectives one at a time, and in the program's order among Gloo's."""

import collections
import contextlib
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch

from .._errors import Error
from .._team import Team
from . import internals
from .errors import CollectiveError, CollectiveTimeout
from .work import Work

Collective = Callable[[Team, float | None], None]


class _Job(NamedTuple):
    name: str
    collective: Collective
    timeout: float
    after: Sequence[Any]  # The futures of Gloo's works that were unfinished when this was called.
    storages: set[int]
    work: Work


class Sequencer:
    """A blocking collective runs on the caller's thread if none is ahead. Others use a thread.

    One on the team starts once Gloo has finished those that were called before it. One on Gloo
    waits for those on the team that use its tensors. It is never put off to another thread, since
    Gloo matches collectives by the order of the calls.
    """

    def __init__(self, team: Team, timeout: float) -> None:
        self.team = team
        self.timeout = timeout
        self._lock = threading.Lock()
        self._unfinished: collections.deque[_Job] = collections.deque()
        self._on_gloo: list[Any] = []
        self._running = threading.Lock()
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._closed = False
        self._pid = os.getpid()

    def run_on_team(self, name: str, collective: Collective, tensors: Sequence[Any],
                    results: Sequence[Any], timeout: float | None, blocking: bool) -> Work:
        if self._closed or os.getpid() != self._pid:
            raise CollectiveError("the process group was destroyed, or is a parent's", "closed")
        with self._lock:
            job = _Job(name, collective, timeout or self.timeout, self._unfinished_on_gloo(),
                       set(_storages_in(tensors)), Work(results))
            self._on_gloo = []
            runs_here = blocking and not self._unfinished and self._running.acquire(blocking=False)
            self._unfinished.append(job)
            if not runs_here:
                self._hand_to_thread(job)
        if runs_here:
            self._run(job)
        return job.work

    def run_on_gloo(self, start: Callable[[], Any], arguments: Sequence[Any]) -> Any:
        if self._unfinished:
            storages = set(_storages_in(arguments))
            self._await(lambda job: not storages.isdisjoint(job.storages))
        work = start()
        # A future keeps its tensors alive, so one that the caller waits for at once is not kept.
        if work is not None and not any(map(internals.is_blocking, arguments)):
            # Not the work itself: that is unfinished during its callbacks, and reduce_scatter's,
            # which has no future, writes its output again at each wait.
            with contextlib.suppress(RuntimeError), self._lock:
                self._on_gloo = [*self._unfinished_on_gloo(), work.get_future()]
        return work

    def drain(self) -> None:
        """Waits for all collectives on the team."""
        self._await(lambda job: True)

    def close(self, patience: timedelta = timedelta()) -> None:
        """Finishes what was started, and stays until no rank needs a repair from this one.

        If `patience` is not zero, what is still unfinished after it fails, here and at the others.
        """
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        with contextlib.closing(self.team), contextlib.suppress(Error, TimeoutError):
            self._queue.put(None)
            self._await(lambda job: True, patience)
            self.team.flush(self.timeout)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(self.timeout)

    def _unfinished_on_gloo(self) -> list[Any]:
        return [future for future in self._on_gloo if not future.done()]

    def _await(self, matters: Callable[[_Job], bool], timeout: timedelta = timedelta()) -> None:
        with self._lock:
            last = next(filter(matters, reversed(self._unfinished)), None)
        if last:
            last.work.wait(timeout)

    def _hand_to_thread(self, job: _Job) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="verbcast.torch", daemon=True)
            self._thread.start()
        self._queue.put(job)

    def _serve(self) -> None:
        while job := self._queue.get():
            self._running.acquire()
            self._run(job)
            del job  # And its tensors.

    def _run(self, job: _Job) -> None:
        """Requires `_running`, and releases it."""
        try:
            if self._failure is None:
                for future in job.after:
                    future.wait()
                job.collective(self.team, job.timeout)
        except BaseException as error:
            # Closing takes the tensors back, and makes the other ranks fail instead of wait.
            self.team.close()
            self._failure = _as_failure(f"{job.name} failed at rank {self.team.rank}", error)
            if not isinstance(error, Exception):
                raise
        finally:
            with self._lock:
                self._unfinished.popleft()
            self._running.release()
            job.work.finish(self._failure)


def _as_failure(context: str, error: BaseException) -> Exception:
    text = f"{context}: {str(error) or type(error).__name__}"
    if isinstance(error, TimeoutError):
        return CollectiveTimeout(text)
    return CollectiveError(text, error.status if isinstance(error, Error) else "system")


def _storages_in(value: Any) -> Iterator[int]:
    """The addresses of the memory behind the dense tensors in nested lists."""
    if isinstance(value, (list, tuple)):
        for each in value:
            yield from _storages_in(each)
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        yield value.untyped_storage().data_ptr()
