"""One end of a flood of datagrams of 64 bytes: ROLE TRANSPORT ADDRESS SECONDS.

`blast` sends for so many seconds. `sink` prints "ready", and at the end how many arrived a second.
Both transports hand every payload to the program as a bytes object.
"""

import contextlib
import socket
import struct
import sys
import time
from collections.abc import Callable

import verbcast

GROUP, PORT = "239.77.0.64", 4764
PAYLOAD = bytes(64)
BATCH = 128
QUIET = 0.3  # A sink ends after so long with nothing.


def open_socket(address: str) -> socket.socket:
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(address))
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    return udp


def blast(transport: str, address: str, seconds: float) -> None:
    batch = [PAYLOAD] * BATCH
    if transport == "socket":
        udp = open_socket(address)
        udp.connect((GROUP, PORT))
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for payload in batch:
                udp.send(payload)
    else:
        member = verbcast.Endpoint(address).join(GROUP, role="send_only")
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            member.send_batch(batch)


def socket_sink(address: str) -> Callable[[], int]:
    udp = open_socket(address)
    udp.bind((GROUP, PORT))
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP,
                   socket.inet_aton(GROUP) + socket.inet_aton(address))
    # With settimeout(), Python would call poll() before each recv().
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, int(QUIET * 1e6)))

    def take() -> int:
        size = 0
        for _ in range(BATCH):
            size += len(udp.recv(2048))
        return size
    return take


def verbcast_sink(address: str) -> Callable[[], int]:
    endpoint = verbcast.Endpoint(address)
    endpoint.join(GROUP)

    def take() -> int:
        size = 0
        for datagram in endpoint.receive_batch(QUIET):
            size += len(datagram.payload)
        return size
    return take


def sink(transport: str, address: str) -> None:
    take = (socket_sink if transport == "socket" else verbcast_sink)(address)
    print("ready", flush=True)
    for _ in range(100):  # Until the sender has started.
        with contextlib.suppress(TimeoutError, BlockingIOError):
            take()
            break
    size, first, last = 0, time.monotonic(), 0.0
    with contextlib.suppress(TimeoutError, BlockingIOError):
        while True:
            size += take()
            last = time.monotonic()
    print(size / len(PAYLOAD) / (last - first))


if __name__ == "__main__":
    if sys.argv[1] == "blast":
        blast(sys.argv[2], sys.argv[3], float(sys.argv[4]))
    else:
        sink(sys.argv[2], sys.argv[3])
