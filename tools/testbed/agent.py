"""Runs commands inside a guest on behalf of proxy.py.

Each command has a control connection, which carries lines of JSON:

    proxy: {"argv": [...], "cwd": "...", "env": {...}}
    agent: a port, to which the proxy connects for stdin, stdout and stderr, in that order
    proxy: any number of signal numbers
    agent: the return code

With a connection for each stream, a full pipe holds up neither the others nor a signal. Closing the
control connection kills the command.

Usage: agent.py CONTROL_NAMESPACE
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO

PORT = 7700
GREETING = "the agent is listening"
CHUNK_BYTES = 1 << 16
EXIT_CANNOT_RUN = 127

libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def network_namespace(path: str) -> Iterator[None]:
    """Moves the calling thread alone. Sockets stay in the namespace where they were made."""
    def enter(namespace: IO[str]) -> None:
        if libc.setns(namespace.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), "setns")

    with open("/proc/thread-self/ns/net") as home, open(path) as away:
        enter(away)
        try:
            yield
        finally:
            enter(home)


def listen(port: int) -> socket.socket:
    with network_namespace(sys.argv[1]):
        listener = socket.create_server(("", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def in_background(job: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, daemon=True).start()


def feed(connection: socket.socket, pipe: IO[bytes]) -> None:
    with contextlib.suppress(ConnectionError), connection, pipe:
        while chunk := connection.recv(CHUNK_BYTES):
            pipe.write(chunk)
            pipe.flush()


def drain(pipe: IO[bytes], connection: socket.socket, pidfd: int) -> None:
    """Stops once the command has ended and the pipe is empty, even if a child keeps it open."""
    with contextlib.suppress(ConnectionError), connection, pipe, open(pidfd, "rb") as ended:
        while pipe in select.select([pipe, ended], [], [])[0]:
            chunk = os.read(pipe.fileno(), CHUNK_BYTES)
            if not chunk:
                break
            connection.sendall(chunk)


def deliver_signals(requests: IO[bytes], command: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ConnectionError), requests:
        for line in requests:
            command.send_signal(int(line))
    if command.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)


def serve(control: socket.socket) -> None:
    with contextlib.suppress(ConnectionError), control:
        requests = control.makefile("rb")
        request = json.loads(requests.readline())
        with listen(0) as listener:
            listener.settimeout(60)
            control.sendall(b"%d\n" % listener.getsockname()[1])
            stdin, stdout, stderr = (listener.accept()[0] for _ in range(3))
        try:
            command = subprocess.Popen(
                request["argv"], cwd=request["cwd"], env=request["env"], start_new_session=True,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        except OSError as error:
            with stdin, stdout, stderr:
                stderr.sendall(f"{error}\n".encode())
            control.sendall(b"%d\n" % EXIT_CANNOT_RUN)
            return
        in_background(feed, stdin, command.stdin)
        in_background(drain, command.stdout, stdout, os.pidfd_open(command.pid))
        in_background(drain, command.stderr, stderr, os.pidfd_open(command.pid))
        in_background(deliver_signals, requests, command)
        control.sendall(b"%d\n" % command.wait())


def main() -> None:
    with listen(PORT) as listener:
        print(GREETING, flush=True)
        while True:
            in_background(serve, listener.accept()[0])


if __name__ == "__main__":
    main()
