"""A service that records a bridge's frames in a pcap file.

Unlike dumpcap, it reads everything still queued before it exits, and fails if it missed a frame.

Usage: recorder.py BRIDGE FILE FILTER
"""

import ctypes
import select
import socket
import struct
import sys
from typing import BinaryIO

ETH_P_ALL = 3
SO_ATTACH_FILTER = 26
SO_TIMESTAMP = 29
SO_RCVBUFFORCE = 33
SOL_PACKET = 263
PACKET_ADD_MEMBERSHIP = 1
PACKET_MR_PROMISC = 1
PACKET_STATISTICS = 6
PACKET_AUXDATA = 8
TP_STATUS_VLAN_VALID = 0x10
PCAP_MAGIC = 0xA1B2C3D4
LINKTYPE_ETHERNET = 1

MAX_FRAME_BYTES = 1 << 17
QUEUE_BYTES = 1 << 28


class Program(ctypes.Structure):
    """libpcap's bpf_program, which on little-endian machines is also the kernel's sock_fprog."""

    _fields_ = [("length", ctypes.c_uint), ("instructions", ctypes.c_void_p)]


def compile_filter(expression: str) -> Program:
    libpcap = ctypes.CDLL("libpcap.so.0.8")
    libpcap.pcap_open_dead.restype = ctypes.c_void_p
    libpcap.pcap_geterr.restype = ctypes.c_char_p
    handle = ctypes.c_void_p(libpcap.pcap_open_dead(LINKTYPE_ETHERNET, MAX_FRAME_BYTES))
    program = Program()
    if libpcap.pcap_compile(handle, ctypes.byref(program), expression.encode(), 1, -1) != 0:
        sys.exit(f"bad filter {expression!r}: {libpcap.pcap_geterr(handle).decode()}")
    return program


def listen(bridge: str, expression: str) -> socket.socket:
    # Protocol 0 receives nothing until bind(), so no frame slips in ahead of the filter.
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    if expression:
        tap.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, bytes(compile_filter(expression)))
    try:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, QUEUE_BYTES)
    except PermissionError:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, QUEUE_BYTES)
    tap.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
    tap.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    # A promiscuous bridge hands up one copy of each frame, wherever else it forwards it.
    tap.setsockopt(SOL_PACKET, PACKET_ADD_MEMBERSHIP,
                   struct.pack("iHH8x", socket.if_nametoindex(bridge), PACKET_MR_PROMISC, 0))
    tap.bind((bridge, ETH_P_ALL))
    return tap


def record_frame(tap: socket.socket, file: BinaryIO) -> None:
    frame, ancillary, _, _ = tap.recvmsg(MAX_FRAME_BYTES, 256)
    details = {kind: data for _, kind, data in ancillary}
    seconds, microseconds = struct.unpack("ll", details[SO_TIMESTAMP])
    status, vlan_tag, vlan_protocol = struct.unpack("I12xHH", details[PACKET_AUXDATA])
    if status & TP_STATUS_VLAN_VALID:  # the kernel has taken the tag out of the frame
        frame = frame[:12] + struct.pack("!HH", vlan_protocol, vlan_tag) + frame[12:]
    file.write(struct.pack("IIII", seconds, microseconds, len(frame), len(frame)) + frame)


def main() -> None:
    bridge, path, expression = sys.argv[1:]
    with listen(bridge, expression) as tap, open(path, "wb") as file:
        file.write(struct.pack("IHH8xII", PCAP_MAGIC, 2, 4, MAX_FRAME_BYTES, LINKTYPE_ETHERNET))
        print("ready", flush=True)
        recorded = 0
        while sys.stdin not in select.select([tap, sys.stdin], [], [])[0]:
            record_frame(tap, file)
            recorded += 1
        # Counting what is owed ends the capture even while traffic goes on.
        matched, missed = struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        for _ in range(matched - missed - recorded):
            record_frame(tap, file)
    if missed:
        sys.exit(f"missed {missed} of {matched} frames: narrow the filter or raise rmem_max")


if __name__ == "__main__":
    main()
