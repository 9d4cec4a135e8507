"""Lessons from earlier runs, found by the database's full-text search."""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from ampere.bus.builtin import KnowledgeStored, Memory
from ampere.bus.record import Record
from ampere.projections.base import Projection

_MOST_WORDS = 32
# A match on one of these alone says nothing about relevance.
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be but by can do for from has have how i in is it me my of on or so "
        "that the this to was we what when which who will with you your",
    )
)

knowledge = sa.Table(
    "ampere_knowledge",
    sa.MetaData(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("situation", sa.Text),
    sa.Column("lesson", sa.Text),
)
for moment, statement in (
    (
        "after_create",
        "CREATE VIRTUAL TABLE ampere_knowledge_text USING fts5(situation, lesson, "
        "content=ampere_knowledge, content_rowid=position, tokenize='porter unicode61')",
    ),
    ("before_drop", "DROP TABLE IF EXISTS ampere_knowledge_text"),
):
    sa.event.listen(knowledge, moment, sa.DDL(statement))  # type: ignore[no-untyped-call]

_insert = knowledge.insert()
_index = sa.text(
    "INSERT INTO ampere_knowledge_text (rowid, situation, lesson) "
    "VALUES (:position, :situation, :lesson)"
)
_search = sa.text(
    "SELECT k.id, k.run, k.situation, k.lesson FROM ampere_knowledge_text AS t "
    "JOIN ampere_knowledge AS k ON k.position = t.rowid "
    "WHERE ampere_knowledge_text MATCH :words AND k.agent = :agent "
    "AND (k.key IS NULL OR k.key = :key) "
    "ORDER BY bm25(ampere_knowledge_text), k.position DESC LIMIT :limit"
)


class Knowledge(Projection):
    metadata = knowledge.metadata
    handles = (KnowledgeStored,)

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        rows = [
            {"position": r.position, "id": r.id, "run": r.run, "agent": r.agent, "key": r.key}
            | data
            for r in records
            if (data := r.data)
        ]
        if rows:
            db.execute(_insert, rows)
            db.execute(_index, rows)


def search_words(text: str) -> list[str]:
    words = dict.fromkeys(re.findall(r"[^\W_]+", text[:10_000].lower()))
    return [word for word in words if word not in _COMMON][:_MOST_WORDS]


def search(
    db: sa.Connection, words: Sequence[str], agent: str, key: str | None, limit: int
) -> tuple[Memory, ...]:
    """What this agent learned under this key or under none, best match first."""
    if not words:
        return ()
    # Quoted, a word such as NEAR stays a word.
    any_word = " OR ".join(f'"{word}"' for word in words)
    rows = db.execute(_search, {"words": any_word, "agent": agent, "key": key, "limit": limit})
    return tuple(Memory(*row) for row in rows)
