"""The entries of memory, with their full-text index and their vectors."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.journal.recording import OUTCOME
from ampere.memory import text_index
from ampere.projections.base import Projection
from ampere.retrieval.terms import terms_in

_metadata = sa.MetaData()

entries = sa.Table(
    "ampere_knowledge",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("space", sa.Text, index=True),  # who may recall it: see `space_of`
    sa.Column("slot", sa.BigInteger, index=True),  # consecutive within a space
    sa.Column("gist", sa.Text),  # the same for entries with the same lesson
    sa.Column("status", sa.Text),
    sa.Column("id", sa.Text, index=True),
    sa.Column("fingerprint", sa.Text, index=True),  # the same for repeats
    sa.Column("times", sa.Integer),
    sa.Column("latest", sa.Float),
    sa.Column("event", sa.Text),  # the first that stored it
    sa.Column("run", sa.Text),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("scope", sa.Text),
    sa.Column("task", sa.Text),
    sa.Column("failure", sa.Boolean),
    sa.Column("tags", sa.JSON),
    sa.Column("facts", sa.JSON),
    sa.Column("situation", sa.Text),
    sa.Column("lesson", sa.Text),
    sa.Column("overruled", sa.Boolean),  # amended by a person, so no run can learn it again
    sa.Column("note", sa.Text),  # the id of its correction, or why it was retracted
)
# A space's entries have the `size` slots from `first` on.
spaces = sa.Table(
    "ampere_knowledge_spaces",
    _metadata,
    sa.Column("space", sa.Text, primary_key=True),
    sa.Column("first", sa.BigInteger),
    sa.Column("size", sa.Integer),
)
# Each event that stored or reinforced an entry.
sources = sa.Table(
    "ampere_knowledge_sources",
    _metadata,
    sa.Column("entry", sa.Text, index=True),
    sa.Column("event", sa.Text, index=True),
    sa.Column("position", sa.BigInteger),
)
vectors = sa.Table(
    "ampere_knowledge_vectors",
    _metadata,
    sa.Column("entry", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, index=True),
    sa.Column("vector", sa.LargeBinary),
)
text_index.keep_beside(entries)

is_current = entries.c.status == "current"

_known = sa.select(
    entries.c.fingerprint, entries.c.id, entries.c.status, entries.c.overruled
).where(entries.c.fingerprint.in_(sa.bindparam("among", expanding=True)))
sizes = spaces.select().where(spaces.c.space.in_(sa.bindparam("among", expanding=True)))
_grow = spaces.update().where(spaces.c.space == sa.bindparam("grown"))
_this = entries.c.id == sa.bindparam("entry")
_reinforce = entries.update().where(_this).values(times=entries.c.times + 1)
_weaken = entries.update().where(_this).values(times=entries.c.times - 1)
_retire = entries.update().where(_this, is_current, entries.c.times == 0)
_amend = entries.update().where(_this, is_current, entries.c.space == sa.bindparam("within"))

_MOST_INDEXED = 20_000
SLOTS = 2**27  # for the entries of one space


def space_of(scope: str, agent: str | None, key: str | None, tenant: str | None) -> str:
    """What `agent`, `key` or `team:NAME` comes to, for this agent, key and tenant."""
    owner = {"agent": [agent], "key": [agent, key]}.get(scope, [])
    space = derive_id(scope, *(part or "" for part in owner))
    return derive_id(space, tenant) if tenant else space


def in_space(slot: int, terms: Iterable[str]) -> list[str]:
    """Each space has its own terms, so its size and words have no bearing on another's search."""
    prefix = f"{slot // SLOTS}x"
    return [prefix + term for term in dict.fromkeys(terms)]


def fact_term(subject: str) -> str:
    return f"0fact{zlib.crc32(subject.casefold().encode())}"


def terms_of(entry: Mapping[str, Any]) -> list[str]:
    text = " ".join([*entry["tags"], entry["situation"], entry["lesson"]])
    return [*terms_in(text[:_MOST_INDEXED]), *map(fact_term, entry["facts"])]


class Knowledge(Projection):
    metadata = _metadata
    handles = (
        builtin.KnowledgeStored,
        builtin.OutcomeRecorded,
        builtin.KnowledgeRetracted,
        builtin.KnowledgeEmbedded,
        builtin.RunRetried,
        builtin.FeedbackGiven,
    )
    version = 5

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        readable = (record for record in records if record.payload is not None)
        embedded, others = list[Record](), list[Record]()
        for record in readable:
            (embedded if record.is_a(builtin.KnowledgeEmbedded) else others).append(record)
        for is_plain, alike in groupby(others, _only_adds):
            if is_plain:
                _store(db, [row for record in alike if (row := _row(record))])
            else:
                for record in alike:
                    self.apply(db, record)
        if embedded:
            _store_vectors(db, embedded)

    def apply(self, db: sa.Connection, record: Record) -> None:
        match record.event:
            case builtin.KnowledgeStored(corrects=corrects) if row := _row(record):
                # Within its own space only, so that one customer cannot undo what all share.
                old = {"entry": corrects, "within": row["space"]}
                was_current = db.execute(
                    _amend, old | {"status": "corrected", "overruled": not record.run}
                ).rowcount
                (new,) = _store(db, [row])
                if was_current:
                    db.execute(entries.update().where(_this), {"entry": corrects, "note": new})
            case builtin.KnowledgeRetracted(entry=entry, reason=reason):
                change = {"entry": entry, "status": "retracted", "note": reason, "overruled": True}
                db.execute(entries.update().where(_this, is_current), change)
            case builtin.FeedbackGiven(strengthens=stronger, weakens=weaker):
                for entry in weaker or ():
                    db.execute(_weaken.where(entries.c.times > 1), {"entry": entry})
                for entry in stronger or ():
                    db.execute(_reinforce, {"entry": entry, "latest": record.time.timestamp()})
            case builtin.RunRetried(discarded=discarded) if OUTCOME in discarded:
                _withdraw(db, record.stream)


def _store_vectors(db: sa.Connection, records: Sequence[Record]) -> None:
    """Two processes may have embedded one entry, and the first one's vector stays."""
    rows = {}
    for record in reversed(records):
        event = record.expect(builtin.KnowledgeEmbedded)
        rows[event.entry, event.model] = dict(event, position=record.position)
    known = sa.select(vectors.c.entry, vectors.c.model)
    for entry, model in db.execute(known.where(vectors.c.entry.in_([e for e, _ in rows]))):
        rows.pop((entry, model), None)
    if rows:
        db.execute(vectors.insert(), list(rows.values()))


def _withdraw(db: sa.Connection, stream: str) -> None:
    """Take back what a run had learned. What other runs have learned too stays."""
    its = sources.c.event.between(f"{stream}@", f"{stream}@~")
    for entry in db.scalars(sa.select(sources.c.entry).where(its)).all():
        db.execute(_weaken, {"entry": entry})
        db.execute(_retire, {"entry": entry, "status": "retracted", "note": "its run was retried"})
    db.execute(sources.delete().where(its))


def _only_adds(record: Record) -> bool:
    event = record.event
    return isinstance(event, builtin.OutcomeRecorded) or (
        isinstance(event, builtin.KnowledgeStored) and not event.corrects
    )


def _row(record: Record) -> dict[str, Any] | None:
    """A success is remembered through its lessons. A failure is an entry by itself."""
    event = record.event
    failure = isinstance(event, builtin.OutcomeRecorded)
    if isinstance(event, builtin.OutcomeRecorded):
        if event.succeeded or not event.situation:
            return None
        event = builtin.KnowledgeStored(
            situation=event.situation,
            lesson=f"failed: {event.summary}",
            scope="key" if record.key else "agent",
            task=event.task,
            tags=event.tags,
        )
    assert isinstance(event, builtin.KnowledgeStored)
    space = space_of(event.scope, record.agent, record.key, record.tenant)
    # Failures that differ only in a figure or an id are one failure.
    gist = derive_id(_normal(re.sub(r"\S*\d\S*", "", event.lesson) if failure else event.lesson))
    return {
        **{name: getattr(event, name) for name in ("situation", "lesson", "scope", "task", "tags")},
        **{name: getattr(record, name) for name in ("position", "run", "agent", "key", "tenant")},
        "event": record.id,
        "space": space,
        "gist": gist,
        "fingerprint": derive_id(space, gist, _normal(event.situation), repr(event.facts)),
        "status": "current",
        "times": 1,
        "latest": record.time.timestamp(),
        "failure": failure,
        "facts": event.facts,
    }


def _normal(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".!")


def _store(db: sa.Connection, rows: list[dict[str, Any]]) -> list[str]:
    """Add each row, or reinforce the entry that it repeats. Returns the entries' ids."""
    if not rows:
        return []
    known = db.execute(_known, {"among": [row["fingerprint"] for row in rows]}).all()
    ids = {entry.fingerprint: entry.id for entry in known if entry.status == "current"}
    overruled = {entry.fingerprint: entry.id for entry in known if entry.overruled}
    earlier = Counter(entry.fingerprint for entry in known)
    new, again, learned = [], [], []
    for row in rows:
        fingerprint = row["fingerprint"]
        if entry := ids.get(fingerprint) or (row["run"] and overruled.get(fingerprint)):
            again.append({"entry": entry, "latest": row["latest"]})
        else:
            # By content, so that a retraction still holds if the first source is erased.
            entry = ids[fingerprint] = row["id"] = derive_id(fingerprint, str(earlier[fingerprint]))
            new.append(row)
        learned.append({"entry": entry, "event": row["event"], "position": row["position"]})
    if new:
        _give_slots(db, new)
        db.execute(entries.insert(), new)
        text_index.add(db, {row["slot"]: in_space(row["slot"], terms_of(row)) for row in new})
    if again:
        db.execute(_reinforce, again)
    db.execute(sources.insert(), learned)
    return [source["entry"] for source in learned]


def _give_slots(db: sa.Connection, rows: list[dict[str, Any]]) -> None:
    found = db.execute(sizes, {"among": list({row["space"] for row in rows})})
    known = {s.space: {"grown": s.space, "first": s.first, "size": s.size} for s in found}
    new: dict[str, dict[str, Any]] = {}
    for row in rows:
        empty = {"space": row["space"], "first": row["position"] * SLOTS, "size": 0}
        space = known.get(row["space"]) or new.setdefault(row["space"], empty)
        row["slot"] = space["first"] + space["size"]
        space["size"] += 1
    for statement, changed in ((_grow, known), (spaces.insert(), new)):
        if changed:
            db.execute(statement, list(changed.values()))
