"""Reads replies in larger pieces while very many are streaming.

Taking one chunk from a provider to a reader costs as much as taking ten, so without this a few
hundred streams would leave no time to start another. A reply's first words are never held back.
"""

import asyncio
from itertools import groupby
from typing import Self

from ampere.idle import until_idle
from ampere.relay.model import OnText, PieceKind

_UNPACED_STREAMS = 50
_SECONDS_A_STREAM = 0.0005
_LONGEST_WAIT_SECONDS = 3


class Pacer:
    _open: set["Pacer"] = set()  # in the whole process, whose time they share

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._has_text = False
        self._held: list[tuple[PieceKind, str]] | None = None

    def __enter__(self) -> Self:
        self._open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._open.discard(self)
        self._flush()

    def add(self, piece: str, kind: PieceKind = "text", /) -> None:
        if self._held is None:
            self._has_text = True
            self._on_text(piece, kind)
        else:
            self._held.append((kind, piece))

    async def pause(self, transport: asyncio.Transport) -> None:
        """Call between reads. Meanwhile the system keeps what arrives, which costs us nothing."""
        self._flush()
        seconds = (len(self._open) - _UNPACED_STREAMS) * _SECONDS_A_STREAM
        if seconds > 0 and self._has_text:
            self._held = []
            transport.pause_reading()
            try:
                await asyncio.sleep(seconds)
                await until_idle(_LONGEST_WAIT_SECONDS)
            finally:
                transport.resume_reading()

    def _flush(self) -> None:
        held, self._held = self._held or (), None
        for kind, pieces in groupby(held, lambda it: it[0]):
            self._on_text("".join(piece for _, piece in pieces), kind)
