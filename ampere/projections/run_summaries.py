"""What each run was given and what came of it, short enough to list and search."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.plain import brief
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.projections.base import BuiltinProjection, delete_at, rows_at

_SHOWN = 200
_SEARCHED = 1000

summaries = sa.Table(
    "ampere_run_summaries",
    sa.MetaData(),
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, index=True),
    sa.Column("given_at", sa.BigInteger, index=True),
    sa.Column("result_at", sa.BigInteger, index=True),
    sa.Column("given", sa.Text),
    sa.Column("result", sa.Text),
    sa.Column("ended", sa.Text),
    sa.Column("words", sa.Text),  # what a search would not find in `given` and `result`
)

_end = (
    summaries.update()
    .where(summaries.c.run == sa.bindparam("of_run"))
    .values(words=summaries.c.words + sa.bindparam("more", type_=sa.Text))
)


class RunSummaries(BuiltinProjection):
    metadata = summaries.metadata
    handles = (builtin.RunStarted, builtin.RunEnded, builtin.RunRetried)
    forks = True
    version = 3
    is_live = False

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        """A run that stays may have lost its trigger or its output."""
        places = summaries.c["position", "given_at", "result_at"]
        starts = {row.run: row.position for at in places for row in rows_at(db, at, positions)}
        delete_at(db, summaries.c.run, list(starts))
        self._reapply(db, list(starts.values()))
        return True

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        started = [self._start(r) for r in records if r.is_a(builtin.RunStarted)]
        ended = [self._ending(r) for r in records if not r.is_a(builtin.RunStarted)]
        for statement, rows in (summaries.insert(), started), (_end, ended):
            if rows:
                db.execute(statement, rows)

    def _start(self, record: Record) -> dict[str, Any]:
        trigger = self._log.get(record.cause or "")
        names = [
            record.run,
            record.agent,
            record.key,
            record.tenant,
            trigger.type if trigger else None,
        ]
        words = " ".join(filter(None, [*names, given := _text_of(trigger)]))
        row = {
            "run": record.run,
            "position": record.position,
            "given_at": trigger and trigger.position,
        }
        shown = brief(given, _SHOWN)
        return row | {"given": shown, "words": _words_beyond(shown, words)}

    def _ending(self, record: Record) -> dict[str, Any]:
        if record.is_a(builtin.RunRetried):
            return {
                "of_run": record.run,
                "result": None,
                "result_at": None,
                "ended": None,
                "more": "",
            }
        data = record.data or {}
        output = self._log.get(data["output"]) if "output" in data else None
        result = _line(data.get("reason", "")) or _text_of(output)
        return {
            "of_run": record.run,
            "result": (shown := brief(result, _SHOWN)),
            "result_at": output and output.position,
            "ended": record.time.isoformat(),
            "more": f" {_words_beyond(shown, result)}",
        }


def has_word(word: str) -> sa.ColumnElement[bool]:
    texts = summaries.c["given", "result", "words"]
    return sa.or_(*(text.icontains(word.casefold(), autoescape=True) for text in texts))


def _words_beyond(shown: str, text: str) -> str:
    """A search looks for each word alone, so their order and repeats need no room.

    SQLite folds only ASCII, so every other word is kept, folded.
    """
    found = {word.lower() for word in shown.split() if word.isascii()}
    return " ".join(word for word in dict.fromkeys(text.casefold().split()) if word not in found)


def _text_of(record: Record | None) -> str:
    fields = (record.data if record else None) or {}
    if [*fields] == ["text"]:
        return _line(fields["text"])
    text = ""
    for name, value in fields.items():
        text += ", " * bool(text) + f"{name}: {_line(value)}"
        if len(text) > _SEARCHED:  # the rest would be cut off
            break
    return _line(text)


def _line(value: object) -> str:
    return brief(value, _SEARCHED).replace("\0", " ")  # to SQL, a NUL ends the text
