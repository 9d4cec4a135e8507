"""The conversation that an agent's runs with one key share."""

import math
from collections.abc import Sequence

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events.builtin import HistoryExtended, RunRetried
from ampere.bus.events.messages import Message
from ampere.bus.storage.log import Log
from ampere.journal.recording import OUTCOME
from ampere.projections.base import Projection

MOST_CHARACTERS = 200_000

turns = sa.Table(
    "ampere_turns",
    sa.MetaData(),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("run", sa.Text),
    sa.Index("ampere_turns_by_key", "agent", "key", "position"),
)


class History(Projection):
    """Holds only positions. The messages stay in the log."""

    metadata = turns.metadata
    handles = (HistoryExtended, RunRetried)
    version = 2

    def apply(self, db: sa.Connection, record: Record) -> None:
        row = {"agent": record.agent, "key": record.key, "run": record.run}
        if record.is_a(HistoryExtended):
            db.execute(turns.insert(), row | {"position": record.position})
        elif OUTCOME in (record.data or {}).get("discarded", ()):  # it will add its turn again
            db.execute(turns.delete().filter_by(**row))


def read_history(
    db: sa.Connection, log: Log, agent: str, key: str, most: int | None
) -> Sequence[Message]:
    """The whole conversation, or its last `most` messages at most."""
    theirs = sa.select(turns.c.position).where(turns.c.agent == agent, turns.c.key == key)
    found: list[Sequence[Message]] = []
    for position in db.scalars(theirs.order_by(turns.c.position.desc()).limit(most)).all():
        if most is not None and sum(map(len, found)) >= most:
            break
        (record,) = log.read(position - 1, position)
        found.append(record.event.messages if isinstance(record.event, HistoryExtended) else ())
    messages = [message for turn in reversed(found) for message in turn]
    return messages if most is None else window(messages, most)


def read_superseded(db: sa.Connection, log: Log, started: Record, most: int) -> Sequence[Message]:
    """A keyless run's whole history: the run that it superseded, the one before that, and so on.

    Each of their turns was stored after the next run had started.
    """
    theirs = turns.select().where(turns.c.agent == started.agent, turns.c.key.is_(None))
    messages: list[Message] = []
    since = started.position or math.inf
    for row in db.execute(theirs.order_by(turns.c.position.desc()).limit(most)).all():
        if row.position < since:
            break
        (record,) = log.read(row.position - 1, row.position)
        messages[:0] = record.event.messages if isinstance(record.event, HistoryExtended) else ()
        since = min(since, log.stream(record.stream, last=1)[0].position)
    return window(messages, most)


def window(messages: Sequence[Message], most: int) -> tuple[Message, ...]:
    """The longest ending within the bounds that opens with a user's message.

    No user's message falls between a call and its results, so those stay or go together.
    """
    start, characters = len(messages), 0
    for index in reversed(range(max(0, len(messages) - most), len(messages))):
        message = messages[index]
        characters += len(message.text) + sum(len(call.arguments) for call in message.calls)
        if characters > MOST_CHARACTERS:
            break
        if message.role == "user":
            start = index
    return tuple(messages[start:])


def turn(
    asked: Message, tool_use: Sequence[Message], answer: str, most: int
) -> tuple[Message, ...]:
    """One run's part of a conversation, cut down if it would not fit a window by itself."""
    half = MOST_CHARACTERS // 2
    first = Message("user", asked.text[:half], asked.attachments)
    last = Message("assistant", answer[:half])
    return window([first, *tool_use, last], most) or (first, last)
