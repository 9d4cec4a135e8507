"""The conversation that an agent's runs with one key share."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events.builtin import HistoryExtended, RunRetried
from ampere.bus.events.messages import Message
from ampere.bus.storage.log import Log
from ampere.journal.conversation import (
    MOST_CHARACTERS,
    USUAL_WINDOW,
    Conversation,
    characters_in,
    turn_in,
    window,
)
from ampere.journal.recording import OUTCOME
from ampere.projections.base import BuiltinProjection

UNLIMITED = sys.maxsize  # as `max_history`

_PAGE = 128
_MOST_OPENING = 5

turns = sa.Table(
    "ampere_turns",
    sa.MetaData(),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("conversation", sa.Text),
    sa.Index("ampere_turns_by_key", "tenant", "key", "position"),
)


class Thread(NamedTuple):
    """Whose turns: an agent's own with a key, and all those of a `conversation` that it names."""

    agent: str
    key: str
    tenant: str | None = None
    conversation: str | None = None

    def values(self) -> dict[str, object]:
        shared = self.conversation or self.agent
        return {"agent": self.agent, "key": self.key, "tenant": self.tenant or "", "shared": shared}


_shared = sa.bindparam("shared", type_=sa.Text)
_theirs = (
    sa.select(turns.c.position)
    .filter_by(key=sa.bindparam("key"), tenant=sa.bindparam("tenant"))
    .where(turns.c.position < sa.bindparam("before"))
    .where(turns.c.agent.in_([sa.bindparam("agent"), _shared]) | (turns.c.conversation == _shared))
)
_latest = _theirs.order_by(turns.c.position.desc()).limit(_PAGE)
_earliest = _theirs.order_by(turns.c.position).limit(_MOST_OPENING)


class History(BuiltinProjection):
    """Holds only positions. The messages stay in the log."""

    metadata = turns.metadata
    handles = (HistoryExtended, RunRetried)
    version = 4

    def apply(self, db: sa.Connection, record: Record) -> None:
        row = {
            "agent": record.agent,
            "key": record.key,
            "tenant": record.tenant or "",
            "run": record.run,
        }
        if record.is_a(HistoryExtended):
            db.execute(
                turns.insert(),
                row | {"position": record.position, "conversation": turn_in(record).conversation},
            )
        elif OUTCOME in (record.data or {}).get("discarded", ()):  # it will add its turn again
            db.execute(turns.delete().filter_by(**row))


def latest_turns(
    db: sa.Connection, log: Log, thread: Thread, through: float = math.inf
) -> Iterator[Record]:
    """The last first."""
    before = min(through + 1, 2**62)
    while found := db.scalars(_latest, thread.values() | {"before": before}).all():
        yield from reversed(log.at(found))
        if len(found) < _PAGE:
            return
        before = found[-1]


def read_history(
    db: sa.Connection, log: Log, thread: Thread, most: int | None
) -> Sequence[Message]:
    """What was said in the whole conversation, or in its last `most` messages at most."""
    found: list[Sequence[Message]] = []
    for record in latest_turns(db, log, thread):
        if most is not None and sum(map(len, found)) >= most:
            break
        found.append(turn_in(record).messages)
    messages = [message for turn in reversed(found) for message in turn]
    return messages if most is None else window(messages, most)


def read_conversation(
    db: sa.Connection, log: Log, thread: Thread, limit: int | None
) -> Conversation:
    """It reads back only as far as the window, or the latest compaction, reaches."""
    found: list[Record] = []
    wanted = math.inf if limit is None else limit
    is_compacted, messages, characters = False, 0, 0
    for record in latest_turns(db, log, thread) if wanted else ():
        if messages >= wanted or (not is_compacted and characters > 2 * MOST_CHARACTERS):
            break
        turn = turn_in(record)
        if limit is None and turn.compaction and not is_compacted:
            is_compacted, wanted = True, messages + (turn.compaction.task or math.inf)
        found.append(record)
        is_windowed = limit is not None and record.run and len(turn.messages) > USUAL_WINDOW
        messages += (
            2
            if is_windowed
            else len(turn.sent or turn.messages if limit is None else turn.messages)
        )
        characters += sum(map(characters_in, turn.messages))
    else:
        return Conversation(found[::-1], (), limit)
    if limit is not None:
        return Conversation(found[::-1], (), limit)
    first = db.scalars(_earliest, thread.values() | {"before": found[-1].position}).all()
    opening: list[Record] = []
    for position in first:  # an import may have no request
        opening += log.at([position])
        if any(message.role == "user" for message in turn_in(opening[-1]).messages):
            break
    return Conversation(found[::-1], opening)


def read_superseded(db: sa.Connection, log: Log, started: Record, most: int) -> Sequence[Message]:
    """A keyless run's whole history: the run that it superseded, the one before that, and so on.

    Each of their turns was stored after the next run had started.
    """
    theirs = turns.select().where(turns.c.agent == started.agent, turns.c.key.is_(None))
    theirs = theirs.where(turns.c.tenant == (started.tenant or ""))
    messages: list[Message] = []
    since = started.position or math.inf
    for row in db.execute(theirs.order_by(turns.c.position.desc()).limit(most)).all():
        if row.position < since:
            break
        (record,) = log.read(row.position - 1, row.position)
        messages[:0] = turn_in(record).messages
        since = min(since, (log.first(record.stream) or record).position)
    return window(messages, most)


def turn(
    asked: Message, tool_use: Sequence[Message], answer: str, most: int | None
) -> tuple[Message, ...]:
    """One run's part of a conversation, cut down if it would not fit a window by itself."""
    half = MOST_CHARACTERS // 2
    first = Message("user", asked.text[:half], asked.attachments)
    last = Message("assistant", answer[:half])
    if most is None:
        return first, *tool_use, last
    return window([first, *tool_use, last], most) or (first, last)
