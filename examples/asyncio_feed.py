"""A reliable feed of prices on asyncio: one publisher and two subscribers, with no thread of ours.

Each object's fileno() becomes readable when it has work, and no call here waits. All three run in
one process; $VERBCAST_INTERFACE chooses the network, and by default nothing leaves the host.
"""

import asyncio
import struct
from collections.abc import AsyncIterator

import verbcast

TICK = struct.Struct("!4sd")


async def readable(source: verbcast.StreamSender | verbcast.StreamReceiver) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)


async def until_event(sender: verbcast.StreamSender, kind: str) -> None:
    while True:
        for event in sender.events():
            if event.kind == "failed":
                raise verbcast.Error(event.reason)
            if event.kind == kind:
                return
        await readable(sender)


async def send(sender: verbcast.StreamSender, message: bytes) -> None:
    while True:
        try:
            sender.send(message, timeout=0)
            return
        except TimeoutError:  # Subscribers are missing, or the window is full.
            await until_event(sender, "writable")


async def messages(receiver: verbcast.StreamReceiver) -> AsyncIterator[bytes | memoryview]:
    while True:
        await readable(receiver)
        for delivery in receiver.poll():
            if delivery.kind == "message":
                yield delivery.payload
            elif delivery.kind == "ended":
                return
            elif delivery.is_last or delivery.kind == "gap":
                raise verbcast.Error(f"the feed broke off: {delivery.kind}")


async def publish(sender: verbcast.StreamSender) -> None:
    for price in (101.5, 101.75, 101.25):
        await send(sender, TICK.pack(b"ACME", price))
        await asyncio.sleep(0.01)
    sender.finish()
    await until_event(sender, "finished")


async def subscribe(name: str, receiver: verbcast.StreamReceiver) -> None:
    async for message in messages(receiver):
        symbol, price = TICK.unpack(message)
        print(f"{name}: {symbol.decode()} {price}")


async def main() -> None:
    # Opening waits some milliseconds for the join. On a busy loop, use asyncio.to_thread().
    with (verbcast.StreamSender("any", min_receivers=2) as sender,
          verbcast.StreamReceiver(sender.group) as first,
          verbcast.StreamReceiver(sender.group) as second):
        await asyncio.gather(publish(sender), subscribe("first", first),
                             subscribe("second", second))


if __name__ == "__main__":
    asyncio.run(main())
