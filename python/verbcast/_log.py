"""Passes the library's log to `logging`.

The library logs on any thread and under its own locks, where taking the GIL could deadlock. So it
writes each line to a pipe without blocking, and a Python thread reads the pipe.
"""

import atexit
import contextlib
import fcntl
import logging
import os
import threading

from . import _native

TRACE = 5  # The level of a line for every control packet, below logging.DEBUG.

# By the numbers of verbcast::LogLevel. The extension uses 0 to say that it dropped lines.
_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG, TRACE)
_PIPE_SIZE = 1 << 20

_logger = logging.getLogger("verbcast")


class _Forwarder:
    """The pipe and its reader, which exist only once the logger has asked for lines."""

    def __init__(self) -> None:
        self.read_end, self.write_end = os.pipe()
        os.set_blocking(self.write_end, False)
        with contextlib.suppress(OSError):  # The user's limit may be lower.
            fcntl.fcntl(self.write_end, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self.thread = threading.Thread(target=self._forward, name="verbcast log", daemon=True)
        self.thread.start()

    def _forward(self) -> None:
        unfinished = b""
        while chunk := os.read(self.read_end, 1 << 16):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                _logger.log(_LEVELS[int(line[:1])], "%s", line[1:].decode())


_lock = threading.RLock()
_forwarder: _Forwarder | None = None
_exiting = False


def update_log_level() -> None:
    """Has the library log at the level of logging.getLogger("verbcast").

    Opening any object does this, so call it only to change the level of those that are open.
    If VERBCAST_LOG is set, the log goes to standard error instead.
    """
    global _forwarder
    level = sum(_logger.isEnabledFor(each) for each in _LEVELS[1:])
    if os.environ.get("VERBCAST_LOG"):
        level = 0
    with _lock:
        if level > 0 and _forwarder is None and not _exiting:
            _forwarder = _Forwarder()
        if _forwarder is not None:
            _native.log_to(_forwarder.write_end, level)


def _detach() -> _Forwarder | None:
    global _forwarder
    forwarder, _forwarder = _forwarder, None
    if forwarder is not None:
        _native.log_to(-1, 0)
        os.close(forwarder.write_end)
    return forwarder


def _drain_at_exit() -> None:
    global _exiting
    with _lock:
        _exiting = True
        forwarder = _detach()
    if forwarder is not None:
        forwarder.thread.join(timeout=2)  # A child that C code forked may hold the pipe open.


def _forget_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    if forwarder := _detach():
        os.close(forwarder.read_end)


atexit.register(_drain_at_exit)
os.register_at_fork(after_in_child=_forget_in_child)
