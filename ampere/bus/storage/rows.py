"""A record as it is stored, with the checksum that chains it to the one before it in its stream.

A checksum is a digest, a link and a salt. The digest covers the row, the link and the salt, and
the link is the start of the previous row's digest. Erasure keeps both, and puts a seal over what
is left in place of the salt, so that the digest confirms no guess at what was erased.
"""

import itertools
import os
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from ampere.bus.encoding.record import RUN, Decoder, Record, owner_of
from ampere.bus.events.builtin import RunCancelled, RunCompleted, RunFailed
from ampere.bus.storage.compression import compress, decompress

DIGEST, LINK, _SALT = 16, 8, 8
NO_LINK = bytes(LINK)

_KEPT = DIGEST + LINK
_UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
_UNREADABLE = ValueError, KeyError, TypeError, AttributeError, zlib.error
_MOST_LINKS = 20_000
_ENDINGS = {kind.__wire_name__ for kind in (RunCompleted, RunFailed, RunCancelled)}
_ENVELOPE = (
    "agent",
    "key",
    "call",
    "cause",
    "depth",
    "fork",
    "traceparent",
    "to",
    "askers",
    "tenant",
    "isolated",
    "served",
    "tools",
    "hidden",
    "damaged",
)

_envelope_of = attrgetter(*_ENVELOPE)

NewRow = tuple[str, int, str, bytes, bytes]  # a `Row` that has yet to get its position


class Row(NamedTuple):
    stream: str
    seq: int
    type: str
    state: bytes
    checksum: bytes
    position: int

    @property
    def digest(self) -> bytes:
        return self.checksum[:DIGEST].ljust(DIGEST, b"\0")

    @property
    def link(self) -> bytes:
        return self.checksum[DIGEST:_KEPT]

    @property
    def is_intact(self) -> bool:
        return _hash(self.checksum[DIGEST:], *self[:4])[:DIGEST] == self.checksum[:DIGEST]

    @property
    def is_sound(self) -> bool:
        """Whether it is as it was written, or as an erasure left it."""
        return self.is_intact or self == self.erased(self.state)

    def erased(self, state: bytes) -> "Row":
        kept = self.checksum[:_KEPT].ljust(_KEPT, b"\0")
        return self._replace(state=state, checksum=kept + _hash(kept, *self[:3], state)[:_SALT])


def _hash(prefix: bytes, stream: str, seq: int, kind: str, state: bytes) -> bytes:
    return sha256(b"%s%s%s" % (prefix, f"{stream}\n{seq}\n{kind}\n".encode(), state)).digest()


def checksum_of(stream: str, seq: int, kind: str, state: bytes, link: bytes, salt: bytes) -> bytes:
    return _hash(rest := link + salt, stream, seq, kind, state)[:DIGEST] + rest


def salts(count: int) -> list[bytes]:
    random = os.urandom(_SALT * count)
    return [random[at : at + _SALT] for at in range(0, len(random), _SALT)]


class Chain:
    """Gives new records their checksums. Any thread may use it."""

    def __init__(
        self, link_to: Callable[[str, int], bytes], compressed: Collection[str] = ()
    ) -> None:
        """`compressed` names agents and types of event, whose records are to be stored so."""
        self._link_to = link_to
        self._compressed = compressed
        self._latest: dict[str, tuple[int, bytes]] = {}  # of streams that are likely to go on

    def rows_of(self, records: Sequence[Record]) -> list[NewRow]:
        rows, latest = [], dict[str, tuple[int, bytes]]()
        for record, salt in zip(records, salts(len(records)), strict=True):
            stream, seq, state, link = record.stream, record.seq, state_of(record), NO_LINK
            if record.agent in self._compressed or record.type in self._compressed:
                state = compress(state)
            if seq > 1:
                before, link = latest.get(stream) or self._latest.get(stream) or (0, link)
                link = link if before == seq - 1 else self._link_to(stream, seq - 1)
            checksum = checksum_of(stream, seq, record.type, state, link, salt)
            latest[stream] = seq, checksum[:LINK]
            rows.append((stream, seq, record.type, state, checksum))
        return rows

    def note_stored(self, rows: Sequence[NewRow]) -> None:
        if len(self._latest) > _MOST_LINKS:
            self._latest.clear()
        for stream, seq, kind, _, checksum in rows:
            if kind in _ENDINGS:
                self._latest.pop(stream, None)
            elif stream.startswith((RUN, "budget:")):
                self._latest[stream] = seq, checksum[:LINK]


def state_of(record: Record) -> bytes:
    envelope: dict[str, Any] = {"v": record.version, "time": record.time}
    values = _envelope_of(record)
    envelope.update(itertools.compress(zip(_ENVELOPE, values, strict=True), values))
    # Compact JSON holds no line break, so one keeps the payload apart and erasable.
    return b"%s\n%s" % (to_json(envelope), record.payload or b"")


def record_of(row: Row, codec: Decoder) -> Record:
    head, _, payload = decompress(row.state).partition(b"\n")
    envelope = from_json(head)
    version, time = envelope.pop("v"), datetime.fromisoformat(envelope.pop("time"))
    return Record(*row[:3], version, time, payload or None, codec, None, row.position, **envelope)


def is_readable(row: Row, codec: Decoder) -> bool:
    try:
        return isinstance(record_of(row, codec).data, dict | None)
    except _UNREADABLE:
        return False


def stand_in_for(row: Row, sibling: Record | None, codec: Decoder) -> Record:
    """A damaged row as a record with no payload. Another record of its run says whose it is."""
    seq = row.seq if isinstance(row.seq, int) else 0
    record = Record(row.stream, seq, row.type, 1, _UNKNOWN_TIME, None, codec, None, row.position)
    with suppress(*_UNREADABLE):
        record = replace(record_of(row._replace(seq=seq), codec), payload=None)
    if sibling:
        for name in (*owner_of(sibling), "cause", "depth", "fork"):
            setattr(record, name, getattr(sibling, name))
        record.time = sibling.time if record.time is _UNKNOWN_TIME else record.time
    record.damaged = True
    return record
