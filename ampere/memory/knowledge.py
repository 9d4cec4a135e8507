"""The entries of memory, with their full-text index and their vectors."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.journal.recording import OUTCOME
from ampere.memory.text_index import index_in, keep_beside
from ampere.projections.base import Projection

_metadata = sa.MetaData()

entries = sa.Table(
    "ampere_knowledge",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("space", sa.Text, index=True),  # who may recall it: see `space_of`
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
    sa.Column("vector", sa.LargeBinary),
)
keep_beside(entries)

is_current = entries.c.status == "current"

_known = sa.select(
    entries.c.fingerprint, entries.c.id, entries.c.status, entries.c.overruled
).where(entries.c.fingerprint.in_(sa.bindparam("among", expanding=True)))
_this = entries.c.id == sa.bindparam("entry")
_reinforce = entries.update().where(_this).values(times=entries.c.times + 1)
_weaken = entries.update().where(_this).values(times=entries.c.times - 1)
_retire = entries.update().where(_this, is_current, entries.c.times == 0)
_amend = entries.update().where(_this, is_current, entries.c.space == sa.bindparam("within"))

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_MOST_INDEXED = 20_000


def words_in(text: str) -> list[str]:
    """Chinese and Japanese have no spaces, so each of their characters counts as a word."""
    return _WORD.findall(text.lower())


def space_of(scope: str, agent: str | None, key: str | None) -> str:
    """What `agent`, `key` or `team:NAME` comes to, for this agent and key."""
    owner = {"agent": [agent], "key": [agent, key]}.get(scope, [])
    return derive_id(scope, *(part or "" for part in owner))


def terms(space: str, words: Iterable[str]) -> list[str]:
    """Each space has its own terms, so its size and its words have no bearing on another's search.

    Digits leave the stemmer's rules as they are.
    """
    prefix = f"{zlib.crc32(space.encode()):010}"
    return [prefix + word for word in words]


def fact_word(subject: str) -> str:
    return f"0fact{zlib.crc32(subject.casefold().encode())}"


class Knowledge(Projection):
    metadata = _metadata
    handles = (
        builtin.KnowledgeStored,
        builtin.OutcomeRecorded,
        builtin.KnowledgeRetracted,
        builtin.KnowledgeEmbedded,
        builtin.RunRetried,
    )
    version = 3

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        readable = (record for record in records if record.payload is not None)
        for is_plain, alike in groupby(readable, _only_adds):
            if is_plain:
                _store(db, [row for record in alike if (row := _row(record))])
            else:
                for record in alike:
                    self.apply(db, record)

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
            case builtin.RunRetried(discarded=discarded) if OUTCOME in discarded:
                _withdraw(db, record.stream)
            case builtin.KnowledgeEmbedded(entry=entry, model=model, vector=vector):
                db.execute(vectors.delete().filter_by(entry=entry, model=model))
                db.execute(vectors.insert(), {"entry": entry, "model": model, "vector": vector})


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
    space = space_of(event.scope, record.agent, record.key)
    # Failures that differ only in a figure or an id are one failure.
    gist = derive_id(_normal(re.sub(r"\S*\d\S*", "", event.lesson) if failure else event.lesson))
    return {
        **{name: getattr(event, name) for name in ("situation", "lesson", "scope", "task", "tags")},
        **{name: getattr(record, name) for name in ("position", "run", "agent", "key")},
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
        db.execute(entries.insert(), new)
        index_in(db).add(db, {row["position"]: _terms_of(row) for row in new})
    if again:
        db.execute(_reinforce, again)
    db.execute(sources.insert(), learned)
    return [source["entry"] for source in learned]


def _terms_of(row: dict[str, Any]) -> list[str]:
    text = " ".join([*row["tags"], row["situation"], row["lesson"]])[:_MOST_INDEXED]
    return terms(row["space"], [*words_in(text), *map(fact_word, row["facts"])])
