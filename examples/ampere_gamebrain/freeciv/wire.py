"""A connection to a Freeciv server: frames, compressed bundles and acknowledgements."""

import asyncio
import struct
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ampere import AmpereError
from ampere_gamebrain.freeciv.packets import Packet

_BUNDLE = 16385  # a length from here up is a zlib bundle's, plus this
_HUGE_BUNDLE = 65535  # the real length follows


class Wire:
    def __init__(self, writer: asyncio.StreamWriter, patience: float) -> None:
        self._writer = writer
        self._patience = patience
        self._type_size = 1  # two, once we have joined
        self._unanswered = 0
        self._news = asyncio.Event()
        self._failure: Exception | None = None

    def send(self, packet: Packet, body: bytes = b"") -> None:
        typed = packet.to_bytes(self._type_size) + body
        self._writer.write((len(typed) + 2).to_bytes(2) + typed)
        self._unanswered += 1

    async def settle(self) -> None:
        """Wait until the server has dealt with all that we sent."""
        await self.until(lambda: not self._unanswered)

    async def until(self, condition: Callable[[], object]) -> None:
        try:
            async with asyncio.timeout(self._patience):
                while not condition():
                    if self._failure:
                        raise self._failure
                    self._news.clear()
                    await self._news.wait()
        except TimeoutError:
            raise AmpereError(
                f"the game stalled: freeciv-server did not move on in {self._patience:g} s"
            ) from None

    async def listen(
        self, reader: asyncio.StreamReader, receive: Callable[[int, bytes], None]
    ) -> None:
        pending = bytearray()
        try:
            while data := await reader.read(2**16):
                pending += data
                self._unpack(pending, receive)
                self._news.set()
            raise ConnectionError
        except ConnectionError:
            self._failure = AmpereError("freeciv-server closed the connection")
        except (ValueError, LookupError, struct.error, zlib.error) as error:
            self._failure = AmpereError(f"freeciv-server sent what we cannot read: {error!r}")
        self._news.set()

    def _unpack(self, pending: bytearray, receive: Callable[[int, bytes], None]) -> None:
        while len(pending) >= 2:
            mark = int.from_bytes(pending[:2])
            start, end = 2, mark - _BUNDLE if mark >= _BUNDLE else mark
            if mark == _HUGE_BUNDLE:
                start, end = 6, int.from_bytes(pending[2:6])
            if len(pending) < max(start, end):
                return
            if end <= start:
                raise ValueError("an empty frame")
            frame = bytes(pending[start:end])
            del pending[:end]
            if mark >= _BUNDLE:
                pending[:0] = zlib.decompress(frame)
                continue
            packet, body = int.from_bytes(frame[: self._type_size]), frame[self._type_size :]
            if packet == Packet.JOINED:
                self._type_size = 2
            elif packet == Packet.ACKNOWLEDGED:
                self._unanswered -= 1
            elif packet == Packet.PING:
                self.send(Packet.PONG)
            receive(packet, body)


@asynccontextmanager
async def connect(
    port: int, receive: Callable[[int, bytes], None], patience: float
) -> AsyncIterator[Wire]:
    """Reads in the background, so that pings are answered while a brain thinks."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    wire = Wire(writer, patience)
    listening = asyncio.create_task(wire.listen(reader, receive))
    try:
        yield wire
    finally:
        listening.cancel()
        writer.close()
