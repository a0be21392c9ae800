"""Stands in for a command in a guest: its streams, signals and exit status are the command's.

agent.py describes the protocol. SIGKILL reaches the command as a closed connection, just after
this process ends. SIGSTOP cannot be caught, so SIGTSTP is passed on in its place.

Usage: proxy.py ADDRESS PORT FOLDER COMMAND...
"""

import contextlib
import json
import os
import resource
import signal
import socket
import sys
import threading

CHUNK_BYTES = 1 << 16
# These name folders that the guest cannot see or cannot write to.
LOCAL_VARIABLES = {"TMPDIR", "XDG_RUNTIME_DIR"}
SIGNALS = {
    **{number: number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM,
                                     signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)},
    signal.SIGTSTP: signal.SIGSTOP,
}


def connect(address: str, port: int) -> socket.socket:
    connection = socket.create_connection((address, port), timeout=60)
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def send_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError), connection:
        while chunk := os.read(0, CHUNK_BYTES):
            connection.sendall(chunk)


def receive_output(connection: socket.socket, descriptor: int) -> None:
    with contextlib.suppress(ConnectionError), connection:
        while chunk := connection.recv(CHUNK_BYTES):
            while chunk:
                chunk = chunk[os.write(descriptor, chunk):]


def exit_like(returncode: int) -> None:
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        signal.raise_signal(-returncode)
    sys.exit(returncode)


def main() -> None:
    address, port, folder, *argv = sys.argv[1:]
    # Signals wait until there is a command to take them. The threads keep them blocked for good,
    # so that each one interrupts the main thread, which alone runs handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    env = {name: value for name, value in os.environ.items() if name not in LOCAL_VARIABLES}
    control = connect(address, int(port))
    control.sendall(json.dumps({"argv": argv, "cwd": folder, "env": env}).encode() + b"\n")
    replies = control.makefile("rb")
    stream_port = int(replies.readline())
    stdin, stdout, stderr = (connect(address, stream_port) for _ in range(3))
    outputs = [threading.Thread(target=receive_output, args=(stdout, 1), daemon=True),
               threading.Thread(target=receive_output, args=(stderr, 2), daemon=True)]
    for thread in (threading.Thread(target=send_input, args=(stdin,), daemon=True), *outputs):
        thread.start()

    def forward(number: int, _frame: object) -> None:
        with contextlib.suppress(ConnectionError):  # the command has just ended
            control.sendall(b"%d\n" % SIGNALS[signal.Signals(number)])

    for number in SIGNALS:
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    returncode = int(replies.readline())
    for thread in outputs:
        thread.join()
    exit_like(returncode)


if __name__ == "__main__":
    main()
