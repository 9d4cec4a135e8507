"""The entries of memory, with their full-text index and their vectors."""

import re
import secrets
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.storage.table import pages_of
from ampere.journal.call_ids import derive_id
from ampere.journal.recording import OUTCOME
from ampere.memory import text_index
from ampere.projections.base import BuiltinProjection, delete_at, rows_at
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
    sa.Column("salt", sa.LargeBinary),
)
# Each event that stored or reinforced an entry.
sources = sa.Table(
    "ampere_knowledge_sources",
    _metadata,
    sa.Column("entry", sa.Text, index=True),
    sa.Column("event", sa.Text, index=True),
    sa.Column("position", sa.BigInteger),
)
# Each event that bears on the entries with a fingerprint, to build those again after an erasure.
_changes = sa.Table(
    "ampere_knowledge_changes",
    _metadata,
    sa.Column("fingerprint", sa.Text, index=True),
    sa.Column("position", sa.BigInteger, index=True),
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


def in_space(space: Any, terms: Iterable[str]) -> list[str]:
    """Each space has its own terms, so its size and words have no bearing on another's search.

    They are salted hashes, since an index keeps a term long after its last entry was deleted.
    """
    prefix, salt = f"{space.first // SLOTS}x", space.salt
    hashes = (
        blake2b(term.encode(errors="replace"), digest_size=5, salt=salt)
        for term in dict.fromkeys(terms)
    )
    return [prefix + each.hexdigest() for each in hashes]


def fact_term(subject: str) -> str:
    return f"0fact{zlib.crc32(subject.casefold().encode())}"


def terms_of(entry: Mapping[str, Any]) -> list[str]:
    text = " ".join([*entry["tags"], entry["situation"], entry["lesson"]])
    return [*terms_in(text[:_MOST_INDEXED]), *map(fact_term, entry["facts"])]


class Knowledge(BuiltinProjection):
    metadata = _metadata
    handles = (
        builtin.KnowledgeStored,
        builtin.OutcomeRecorded,
        builtin.KnowledgeRetracted,
        builtin.KnowledgeEmbedded,
        builtin.RunRetried,
        builtin.FeedbackGiven,
    )
    version = 6

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        _Update(db).apply_all(records)

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        """Build the entries that they bore on again, from the events that are left."""
        delete_at(db, vectors.c.position, positions)
        affected = list({row.fingerprint for row in rows_at(db, _changes.c.position, positions)})
        left = {row.position for row in rows_at(db, _changes.c.fingerprint, affected)}
        old = rows_at(db, entries.c.fingerprint, affected)
        homes = {it.space: it for it in rows_at(db, spaces.c.space, list({e.space for e in old}))}
        text_index.remove(db, {e.slot: in_space(homes[e.space], terms_of(e._mapping)) for e in old})
        delete_at(db, sources.c.entry, [entry.id for entry in old])
        for table in entries, _changes:
            delete_at(db, table.c.fingerprint, affected)
        update = _Update(db, set(affected), {entry.id: entry.slot for entry in old})
        for page in pages_of(sorted(left.difference(positions))):
            update.apply_all(self._log.at(page))
        for page in pages_of(list(homes)):
            is_used = sa.exists().where(entries.c.space == spaces.c.space)
            db.execute(spaces.delete().where(spaces.c.space.in_(page), ~is_used))
        return True


class _Update:
    """Applies events to all entries, or `only` to those with some fingerprints."""

    def __init__(
        self, db: sa.Connection, only: Collection[str] | None = None, slots: Mapping[str, int] = {}
    ) -> None:
        self._db = db
        self._only = only
        self._slots = slots  # that entries had before

    def apply_all(self, records: Sequence[Record]) -> None:
        readable = (record for record in records if record.payload is not None)
        embedded, others = list[Record](), list[Record]()
        for record in readable:
            (embedded if record.is_a(builtin.KnowledgeEmbedded) else others).append(record)
        for is_plain, alike in groupby(others, _only_adds):
            if is_plain:
                self._store([row for record in alike if (row := _row(record))])
            else:
                for record in alike:
                    self._apply(record)
        if embedded:
            _store_vectors(self._db, embedded)

    def _apply(self, record: Record) -> None:
        db = self._db
        match record.event:
            case builtin.KnowledgeStored(corrects=corrects) if row := _row(record):
                # Within its own space only, so that one customer cannot undo what all share.
                old = {"entry": corrects, "within": row["space"]}
                old |= {"status": "corrected", "overruled": not record.run}
                was_current = self._changed(record, [corrects]) and db.execute(_amend, old).rowcount
                self._store([row])
                if was_current:
                    new = db.scalar(sa.select(sources.c.entry).filter_by(event=record.id))
                    db.execute(entries.update().where(_this), {"entry": corrects, "note": new})
            case builtin.KnowledgeRetracted(entry=entry, reason=reason):
                change = {"entry": entry, "status": "retracted", "note": reason, "overruled": True}
                if self._changed(record, [entry]):
                    db.execute(entries.update().where(_this, is_current), change)
            case builtin.FeedbackGiven(strengthens=stronger, weakens=weaker):
                for entry in self._changed(record, weaker or ()):
                    db.execute(_weaken.where(entries.c.times > 1), {"entry": entry})
                for entry in self._changed(record, stronger or ()):
                    db.execute(_reinforce, {"entry": entry, "latest": record.time.timestamp()})
            case builtin.RunRetried(discarded=discarded) if OUTCOME in discarded:
                self._withdraw(record)

    def _changed(self, record: Record, ids: Sequence[Any]) -> list[str]:
        """Those of these entries that the record is to change."""
        found = {entry.id: entry.fingerprint for entry in rows_at(self._db, entries.c.id, ids)}
        ours = [it for it in ids if it in found and self._is_ours(found[it])]
        self._note([(found[entry], record.position) for entry in ours])
        return ours

    def _is_ours(self, fingerprint: str) -> bool:
        return self._only is None or fingerprint in self._only

    def _note(self, changes: Sequence[tuple[str, int]]) -> None:
        if changes:
            self._db.execute(
                _changes.insert(), [{"fingerprint": f, "position": p} for f, p in changes]
            )

    def _withdraw(self, retried: Record) -> None:
        """Take back what a run had learned. What other runs have learned too stays."""
        db, its = self._db, sources.c.event.between(f"{retried.stream}@", f"{retried.stream}@~")
        ours = self._changed(retried, db.scalars(sa.select(sources.c.entry).where(its)).all())
        for entry in ours:
            db.execute(_weaken, {"entry": entry})
            db.execute(
                _retire, {"entry": entry, "status": "retracted", "note": "its run was retried"}
            )
        db.execute(sources.delete().where(its, sources.c.entry.in_(ours)))

    def _store(self, rows: list[dict[str, Any]]) -> None:
        if rows := [row for row in rows if self._is_ours(row["fingerprint"])]:
            _store(self._db, rows, self._slots)
            self._note([(row["fingerprint"], row["position"]) for row in rows])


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


def _store(db: sa.Connection, rows: list[dict[str, Any]], slots: Mapping[str, int]) -> None:
    """Add each row, or reinforce the entry that it repeats."""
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
        homes = _give_slots(db, new, slots)
        db.execute(entries.insert(), new)
        text_index.add(
            db, {row["slot"]: in_space(homes[row["space"]], terms_of(row)) for row in new}
        )
    if again:
        db.execute(_reinforce, again)
    db.execute(sources.insert(), learned)


@dataclass
class _Space:
    first: int
    size: int
    salt: bytes


def _give_slots(
    db: sa.Connection, rows: list[dict[str, Any]], earlier: Mapping[str, int]
) -> dict[str, _Space]:
    found = db.execute(sizes, {"among": list({row["space"] for row in rows})})
    known = {it.space: _Space(it.first, it.size, it.salt) for it in found}
    new: dict[str, _Space] = {}
    for row in rows:
        if (name := row["space"]) not in known and name not in new:
            new[name] = _Space(row["position"] * SLOTS, 0, secrets.token_bytes(16))
        space = known.get(name) or new[name]
        row["slot"] = earlier.get(row["id"], space.first + space.size)
        space.size += row["id"] not in earlier
    if known:
        db.execute(_grow, [{"grown": name, "size": space.size} for name, space in known.items()])
    if new:
        db.execute(spaces.insert(), [vars(space) | {"space": name} for name, space in new.items()])
    return known | new
