"""The full-text index of memory, as each database has it."""

import json
import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

# An entry matches if it has every term of any one group.
Groups = Sequence[Sequence[str]]

_TABLE = "ampere_knowledge_text"
_CURRENT = (
    "SELECT position, score, gist FROM ({hits}) AS hits {join} ampere_knowledge ON position = hit "
    "WHERE status = 'current' ORDER BY score DESC, position DESC"
)


class _Fts5:
    create = (
        f"CREATE VIRTUAL TABLE {_TABLE} USING fts5(terms, content='', tokenize='porter unicode61')",
    )
    _add = sa.text(f"INSERT INTO {_TABLE} (rowid, terms) VALUES (:position, :terms)")
    _count = sa.text(
        f"SELECT (SELECT count(*) FROM (SELECT 1 FROM {_TABLE} "
        f"WHERE {_TABLE} MATCH '\"' || value || '\"' LIMIT :most)) FROM json_each(:terms)"
    )
    _hits = (
        f"SELECT rowid AS hit, {{score}} AS score FROM {_TABLE} WHERE {_TABLE} MATCH :match "
        "ORDER BY {order} rowid DESC LIMIT :among"
    )
    _best, _newest = (
        sa.text(_CURRENT.format(hits=hits, join="CROSS JOIN"))
        for hits in (
            _hits.format(score=f"-bm25({_TABLE})", order="score DESC,"),
            _hits.format(score="0", order=""),
        )
    )

    def add(self, db: sa.Connection, terms: Mapping[int, Sequence[str]]) -> None:
        rows = [{"position": position, "terms": " ".join(its)} for position, its in terms.items()]
        db.execute(self._add, rows)

    def count(self, db: sa.Connection, terms: Sequence[str], most: int) -> Sequence[int]:
        return db.scalars(self._count, {"terms": json.dumps(terms), "most": most}).all()

    def find(
        self, db: sa.Connection, groups: Groups, counts: Sequence[int] | None, among: int
    ) -> Sequence[Any]:
        """The best matches if `counts` says how common each group is, and else the newest."""
        # Quoted, a word such as NEAR stays a word.
        match = " OR ".join("({})".format(" ".join(f'"{t}"' for t in group)) for group in groups)
        statement = self._best if counts else self._newest
        return db.execute(statement, {"match": match, "among": among}).all()


def _stems(words: str) -> str:
    return (
        "ARRAY(SELECT (ts_lexize('english_stem', left(word, 200)))[1] "
        f"FROM unnest(string_to_array({words}, ' ')) AS word)"
    )


class _Gin:
    """Its score is BM25's, for a term that occurs once in an entry of a usual length of 40."""

    create = (
        f"CREATE TABLE {_TABLE} (hit bigint PRIMARY KEY, terms text[])",
        f"CREATE INDEX ON {_TABLE} USING gin (terms) WITH (gin_pending_list_limit = 64)",
    )
    _add = sa.text(
        f"INSERT INTO {_TABLE} SELECT position, {_stems('words')} FROM "
        "unnest(CAST(:positions AS bigint[]), CAST(:texts AS text[])) AS given (position, words)"
    )
    # OFFSET keeps the planner from scanning the table in the hope of an early end.
    _having = f"SELECT hit, terms FROM {_TABLE} WHERE terms @> {_stems('words')} OFFSET 0"
    _count = sa.text(
        f"SELECT (SELECT count(*) FROM (SELECT 1 FROM ({_having}) AS every LIMIT :most) AS enough) "
        "FROM unnest(CAST(:texts AS text[])) WITH ORDINALITY AS given (words, place) ORDER BY place"
    )
    _find = sa.text(
        _CURRENT.format(
            hits="SELECT hit, sum(weight / (1.3 + 0.9 * cardinality(terms) / 40)) AS score FROM "
            "unnest(CAST(:texts AS text[]), CAST(:weights AS float8[])) AS given (words, weight), "
            f"LATERAL ({_having}) AS every GROUP BY hit ORDER BY score DESC, hit DESC LIMIT :among",
            join="JOIN",
        )
    )

    def add(self, db: sa.Connection, terms: Mapping[int, Sequence[str]]) -> None:
        db.execute(self._add, {"positions": [*terms], "texts": [*map(_plain, terms.values())]})

    def count(self, db: sa.Connection, terms: Sequence[str], most: int) -> Sequence[int]:
        return db.scalars(self._count, {"texts": [_plain([t]) for t in terms], "most": most}).all()

    def find(
        self, db: sa.Connection, groups: Groups, counts: Sequence[int] | None, among: int
    ) -> Sequence[Any]:
        weights = [math.log(1 + 3000 / count) for count in counts or ()] or [0.0] * len(groups)
        given = {"texts": [*map(_plain, groups)], "weights": weights, "among": among}
        return db.execute(self._find, given).all()


def _plain(terms: Sequence[str]) -> str:
    """Without accents, as SQLite's tokenizer leaves them."""
    apart = unicodedata.normalize("NFD", " ".join(terms))
    return apart if apart.isascii() else "".join(c for c in apart if not "\u0300" <= c <= "\u036f")


_INDEXES: dict[str, _Fts5 | _Gin] = {"sqlite": _Fts5(), "postgresql": _Gin()}


def index_in(db: sa.Connection) -> _Fts5 | _Gin:
    return _INDEXES[db.dialect.name]


def keep_beside(table: sa.Table) -> None:
    """Create and drop the index with this table."""

    @sa.event.listens_for(table, "after_create")
    def create(_: sa.Table, db: sa.Connection, **__: object) -> None:
        for statement in index_in(db).create:
            db.exec_driver_sql(statement)

    @sa.event.listens_for(table, "before_drop")
    def drop(_: sa.Table, db: sa.Connection, **__: object) -> None:
        db.exec_driver_sql(f"DROP TABLE IF EXISTS {_TABLE}")
