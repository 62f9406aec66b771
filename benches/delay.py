"""Relays 127.0.0.1:(2200 + N) to sshd on host N, with a round trip of 50 ms. Usage: delay.py HOSTS.

Not every kernel has netem. The first round trip stands for TCP's handshake.
"""

import asyncio
import contextlib
import sys
from functools import partial

ONE_WAY_SECONDS = 0.025


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    later = partial(asyncio.get_running_loop().call_later, ONE_WAY_SECONDS)
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            later(writer.write, data)
    later(writer.close)


async def relay(host: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await asyncio.sleep(3 * ONE_WAY_SECONDS)
    from_host, to_host = await asyncio.open_connection(f"192.0.2.{host}", 22)
    await asyncio.gather(pump(reader, to_host), pump(from_host, writer))


async def main() -> None:
    for host in range(1, int(sys.argv[1]) + 1):
        await asyncio.start_server(partial(relay, host), "127.0.0.1", 2200 + host)
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
