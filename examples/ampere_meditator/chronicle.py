"""The read model of every mind: how it stands, each line of its journal, and its memories."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from ampere import Record
from ampere.projections import Projection
from ampere_meditator import events
from ampere_meditator.events import Bid

_metadata = sa.MetaData()

minds = sa.Table(
    "meditator_minds",
    _metadata,
    sa.Column("mind", sa.Text, primary_key=True),
    sa.Column("state", sa.Text),
)

# The lines that have a `length` make up the stream, in which `end` is an offset.
lines = sa.Table(
    "meditator_lines",
    _metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("mind", sa.Text),
    sa.Column("kind", sa.Text),
    sa.Column("text", sa.Text),
    sa.Column("length", sa.Integer),
    sa.Column("end", sa.BigInteger),
    sa.Column("burst", sa.Integer),
    sa.Column("run", sa.Text),
    sa.Column("time", sa.Text),
    sa.Column("position", sa.BigInteger),
    sa.Index("meditator_lines_by_end", "mind", "end"),
    sa.Index("meditator_lines_by_kind", "mind", "kind", "position"),
    sa.Index("meditator_lines_by_position", "mind", "position"),
)

# Every version is kept, so that a mind can be forked as it was. `burst` is when it was made.
memories = sa.Table(
    "meditator_memories",
    _metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("mind", sa.Text),
    sa.Column("kind", sa.Text),
    sa.Column("name", sa.Text),
    sa.Column("text", sa.Text),
    sa.Column("current", sa.Boolean),
    sa.Column("pinned", sa.Boolean),
    sa.Column("copied", sa.Boolean),
    sa.Column("first", sa.Integer),
    sa.Column("last", sa.Integer),
    sa.Column("through", sa.BigInteger),
    sa.Column("fold", sa.Integer),
    sa.Column("burst", sa.Integer),
    sa.Column("run", sa.Text),
    sa.Column("time", sa.Text),
    sa.Column("position", sa.BigInteger),
    sa.Index("meditator_memories_by_position", "mind", "position"),
    sa.Index("meditator_memories_now", "mind", "current", "kind", "name"),
)

# The burst, speech or task that has begun and is not yet in the journal.
unfinished = sa.Table(
    "meditator_unfinished",
    _metadata,
    sa.Column("mind", sa.Text, primary_key=True),
    sa.Column("type", sa.Text, primary_key=True),
    sa.Column("id", sa.Text),
    sa.Column("data", sa.JSON),
)


class State(BaseModel):
    """Of the stream's `length` characters, the tail may reach back as far as `floor`."""

    life: str | None = None
    parent: str | None = None
    forked_at: int = 0
    identity: str | None = None
    file: str | None = None
    overrides: dict[str, str | None] = {}  # of the file, at the last waking
    awake: bool = False
    retired: bool = False
    seen: datetime | None = None
    position: int = 0
    bursts: int = 0
    length: int = 0
    floor: int = 0
    summarised: int = 0
    story: str = ""
    recent: str = ""
    recent_from: int = 0
    folds: int = 0
    pending: dict[int, Bid] = {}
    cleared_episode: int | None = None
    thinking: bool = False
    aloud: list[tuple[str, str]] = []  # speech that waits for the burst to end, with its run
    heard: int = 0
    offered: dict[int, events.Offered] = {}  # and not yet decided
    # No usage is reported for a burst that is cut, so its characters are counted.
    reading: int = 0
    cut_read: int = 0
    cut_written: int = 0

    @property
    def has_past(self) -> bool:
        return bool(self.length > self.floor or self.story or self.recent)


class Chronicle(Projection):
    metadata = _metadata
    handles = (
        *(events.Inherited, events.Woke, events.Slept, events.Retired),
        *(events.Offered, events.Decided),
        *(events.BurstDue, events.Thought, events.SpeechDue, events.Spoke, events.Reported),
        *(events.Consolidated, events.Remembered, events.Pictured),
        *(events.Told, events.Assigned, events.Closed, events.JobBegan),
    )

    def apply(self, db: sa.Connection, record: Record) -> None:
        event = record.expect(events.OfMind)
        if isinstance(event, events.Reported) and not event.backstage:
            return
        stored = db.scalar(_STATE, {"name": event.mind})
        state = State.model_validate_json(stored or "{}")
        _Change(db, record, event.mind, state).apply(event)
        state.position = record.position
        db.execute(
            _UPDATE if stored else _INSERT,
            {"name" if stored else "mind": event.mind, "state": state.model_dump_json()},
        )


_STATE = sa.select(minds.c.state).where(minds.c.mind == sa.bindparam("name"))
_UPDATE = minds.update().where(minds.c.mind == sa.bindparam("name"))
_INSERT = minds.insert()


class _Change:
    def __init__(self, db: sa.Connection, record: Record, mind: str, state: State) -> None:
        self._db = db
        self._record = record
        self._mind = mind
        self._state = state

    def apply(self, event: events.OfMind) -> None:
        state, time = self._state, self._record.time
        match event:
            case events.Inherited():
                self._inherit(event)
            case events.Woke():
                state.awake, state.identity, state.seen = True, event.identity, time
                state.file = event.file
                state.overrides = event.model_dump(include={"name", "objective", "interlocutor"})
                state.pending = {at: b for at, b in state.pending.items() if b.type != "Sleep"}
                self._write("session", "woke")
            case events.Slept():
                state.awake, state.seen = False, time
                self._write("session", "slept")
            case events.Retired():
                state.retired = True
            case events.Offered():
                state.offered[self._record.position] = event
            case events.Decided():
                is_open = event.offer is None or event.offer in state.offered
                state.offered.pop(event.offer or 0, None)
                if is_open and event.accepted:
                    self._queue(event)
            case events.BurstDue():
                self._begin(event)
            case events.Thought():
                self._end(event)
            case events.SpeechDue():
                self._open()
            case events.Spoke():
                self._close(events.SpeechDue)
                if event.text and event.woven:
                    state.aloud.append((event.text, event.run))
                    self._weave()
            case events.Reported():
                self._write("backstage", event.backstage)
            case events.Pictured():
                self._write("picture", event.prompt, run=event.picture.sha256)
            case events.Consolidated() if event.fold == state.folds + 1:
                self._consolidate(event)
            case events.Remembered():
                self._remember(**event.model_dump(exclude={"mind"}))
            case events.Told():
                self._write("told", event.text)
            case events.Assigned(after=int()):
                self._open()
            case events.Closed():
                state.heard, state.seen = event.heard, time
                self._close(events.Assigned)
                self._write("answer", event.text)
            case events.JobBegan():
                self._write("job", event.what, run=event.job)

    def _inherit(self, event: events.Inherited) -> None:
        state = self._state
        state.life, state.parent, state.forked_at = self._record.id, event.parent, event.bursts
        state.identity, state.seen = event.identity, event.saved_at
        state.awake, state.bursts = not event.ended_cleanly, max(state.bursts, event.bursts)
        state.story, state.recent, state.folds = event.story, event.recent, event.folds
        state.floor = state.summarised = state.length
        state.recent_from, state.pending = 0, {}
        for kind in ("story", "recent"):
            self._remember(kind, getattr(state, kind), through=state.length, fold=state.folds)
        self._write("inherited", event.words, in_stream=True)

    def _queue(self, event: events.Decided) -> None:
        pending = self._state.pending
        pending[self._record.position] = event.bid
        # What the mind is owed, such as word that it has woken, is never crowded out.
        ordinary = [
            (bid.salience or 0, place)
            for place, bid in pending.items()
            if not (bid.urgent or bid.source == "System")
        ]
        for _, place in sorted(ordinary, reverse=True)[event.keep :]:
            del pending[place]

    def _begin(self, due: events.BurstDue) -> None:
        state = self._state
        state.bursts, state.thinking, state.seen = due.number, True, self._record.time
        state.reading = len(due.instructions + due.tail + due.prefix)
        state.pending = {at: bid for at, bid in state.pending.items() if at not in due.taken}
        if due.kind == "clear":
            state.floor = state.summarised = state.length
            state.cleared_episode = due.episode
            self._write("cleared", "")
        for kind, text in due.inserted:
            self._write(kind, text, in_stream=True)
        self._open()

    def _end(self, thought: events.Thought) -> None:
        if self._state.thinking and thought.number == self._state.bursts:
            self._state.thinking = False
            if thought.ending == "superseded" or (thought.ending == "error" and thought.text):
                self._state.cut_read += self._state.reading
                self._state.cut_written += len(thought.text)
            self._write("thought", thought.text, in_stream=True, run=thought.run)
            self._close(events.BurstDue)
            self._weave()

    def _weave(self) -> None:
        """Speech joins the tail between bursts, never in the middle of a sentence."""
        while self._state.aloud and not self._state.thinking:
            text, run = self._state.aloud.pop(0)
            self._write("speech", f'\n\n(aloud) "{text}"\n\n', in_stream=True, run=run)

    def _consolidate(self, event: events.Consolidated) -> None:
        state = self._state
        state.folds, state.summarised = event.fold, max(state.summarised, event.through)
        marks: dict[str, Any] = {"through": event.through, "fold": event.fold}
        # Each is made from the one before it too.
        if event.story is not None:
            state.story = event.story
            self._remember("story", event.story, first=1, last=event.first, **marks)
            state.recent_from = event.first
        state.recent, state.recent_from = event.recent, state.recent_from or 1
        self._remember("recent", event.recent, first=state.recent_from, last=event.last, **marks)

    def _remember(self, kind: str, text: str, name: str = "", **columns: Any) -> None:
        which = {"mind": self._mind, "kind": kind, "name": name, "current": True}
        self._db.execute(memories.update().filter_by(**which).values(current=False))
        plain = {"pinned": False, "copied": False, "first": 0, "last": 0}
        self._db.execute(
            memories.insert(), self._stamp() | which | plain | columns | {"text": text}
        )

    def _write(self, kind: str, text: str, *, in_stream: bool = False, run: str = "") -> None:
        self._state.length += (length := len(text) * in_stream)
        row = {"kind": kind, "text": text, "length": length, "end": self._state.length}
        self._db.execute(lines.insert(), self._stamp() | row | ({"run": run} if run else {}))

    def _stamp(self) -> dict[str, Any]:
        record = self._record
        when = {"time": record.time.isoformat(), "position": record.position}
        return {"mind": self._mind, "burst": self._state.bursts, "run": record.run, **when}

    def _open(self) -> None:
        record = self._record
        self._close(type(record.event))
        row = {"mind": self._mind, "type": type(record.event).__name__, "id": record.id}
        self._db.execute(unfinished.insert(), row | {"data": record.data})

    def _close(self, kind: type) -> None:
        self._db.execute(unfinished.delete().filter_by(mind=self._mind, type=kind.__name__))
