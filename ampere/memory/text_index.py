"""Which entries have which terms, as each database indexes that."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import sqlalchemy as sa
from pydantic_core import from_json

_TABLE = "ampere_knowledge_text"


class _Fts5:
    create = (
        f"CREATE VIRTUAL TABLE {_TABLE} "
        "USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)",
    )
    add = sa.text(f"INSERT INTO {_TABLE} (rowid, terms) VALUES (:slot, :terms)")
    remove = sa.text(
        f"INSERT INTO {_TABLE} ({_TABLE}, rowid, terms) VALUES ('delete', :slot, :terms)"
    )
    # Quoted, a word such as NEAR stays a word.
    _find = (
        f"SELECT (SELECT group_concat(rowid) FROM (SELECT rowid FROM {_TABLE} WHERE {_TABLE} "
        "MATCH '\"' || replace(value, ' ', '\" \"') || '\"' {order} LIMIT :most)) "
        "FROM json_each(:groups)"
    )
    any, newest = map(sa.text, (_find.format(order=""), _find.format(order="ORDER BY rowid DESC")))


class _Gin:
    create = (
        f"CREATE TABLE {_TABLE} (slot bigint PRIMARY KEY, terms text[])",
        f"CREATE INDEX ON {_TABLE} USING gin (terms) WITH (gin_pending_list_limit = 64)",
    )
    add = sa.text(f"INSERT INTO {_TABLE} VALUES (:slot, string_to_array(:terms, ' '))")
    remove = sa.text(f"DELETE FROM {_TABLE} WHERE slot = :slot")
    # OFFSET keeps the planner from scanning the table in the hope of an early end.
    _find = (
        "SELECT (SELECT string_agg(CAST(slot AS text), ',') FROM (SELECT slot FROM "
        f"(SELECT slot FROM {_TABLE} WHERE terms @> string_to_array(value, ' ') OFFSET 0) AS every "
        "{order} LIMIT :most) AS enough) FROM json_array_elements_text(CAST(:groups AS json)) "
        "WITH ORDINALITY AS given (value, place) ORDER BY place"
    )
    any, newest = map(sa.text, (_find.format(order=""), _find.format(order="ORDER BY slot DESC")))


_INDEXES: dict[str, type[_Fts5 | _Gin]] = {"sqlite": _Fts5, "postgresql": _Gin}


def add(db: sa.Connection, terms: Mapping[int, Sequence[str]]) -> None:
    db.execute(_INDEXES[db.dialect.name].add, _rows(terms))


def remove(db: sa.Connection, terms: Mapping[int, Sequence[str]]) -> None:
    if terms:
        db.execute(_INDEXES[db.dialect.name].remove, _rows(terms))


def _rows(terms: Mapping[int, Sequence[str]]) -> list[dict[str, object]]:
    """`terms` are by the entries' slots. FTS5 starts a segment at each that is out of order."""
    return [{"slot": slot, "terms": " ".join(terms[slot])} for slot in sorted(terms)]


def find(
    db: sa.Connection, groups: Sequence[Sequence[str]], most: int, *, newest: bool = False
) -> list[list[int]]:
    """For each group, the slots of some entries that have all of its terms."""
    index = _INDEXES[db.dialect.name]
    given = {"groups": json.dumps([" ".join(group) for group in groups]), "most": most}
    with _by_index_only(db) if index is _Gin else nullcontext():
        found = db.scalars(index.newest if newest else index.any, given).all()
    return [from_json(f"[{slots}]") if slots else [] for slots in found]


@contextmanager
def _by_index_only(db: sa.Connection) -> Iterator[None]:
    """After a VACUUM, PostgreSQL may keep a plan that scans the table once for each group."""
    db.exec_driver_sql("SET enable_seqscan = off")
    yield
    db.exec_driver_sql("RESET enable_seqscan")


def keep_beside(table: sa.Table) -> None:
    """Create and drop the index with this table."""

    @sa.event.listens_for(table, "after_create")
    def create(_: sa.Table, db: sa.Connection, **__: object) -> None:
        for statement in _INDEXES[db.dialect.name].create:
            db.exec_driver_sql(statement)

    @sa.event.listens_for(table, "before_drop")
    def drop(_: sa.Table, db: sa.Connection, **__: object) -> None:
        db.exec_driver_sql(f"DROP TABLE IF EXISTS {_TABLE}")
