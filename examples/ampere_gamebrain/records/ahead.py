"""What the agenda holds for one view. A copy is kept, so that few decisions wait on a query."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic import BaseModel

from ampere import Record, Runtime
from ampere_gamebrain.contract import WorldView, side_of
from ampere_gamebrain.directives import Directive
from ampere_gamebrain.events import AnswerQueued, CommandsAnswered, Decided, TurnPlanned
from ampere_gamebrain.records.agenda import Agenda, agenda, has_bearing
from ampere_gamebrain.records.decisions import Row
from ampere_gamebrain.standing import Entry, Intent, StandingAnswer

_STANDING = agenda.select().where(
    agenda.c.kind.not_in(["clock", "deferral"]), agenda.c.failure.is_(None)
)


class Ahead(BaseModel):
    """An entry for the view's own base comes before one for any base."""

    directives: list[Directive] = []
    planned: list[Entry] = []
    queued: list[StandingAnswer] = []
    intents: list[Intent] = []


class Lookahead:
    NEWS = (AnswerQueued, TurnPlanned, CommandsAnswered, Decided)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._changes = 0
        self._copy: tuple[int, list[Row]] = -1, []  # the rows, as of so many changes

    async def follow(self, news: AsyncIterable[Record]) -> None:
        async for record in news:
            event = record.event
            self._changes += not isinstance(event, Decided) or self._is_changed_by(event)

    def _is_changed_by(self, decided: Decided) -> bool:
        it = decided.record
        theirs = _rows_of(self._copy[1], it.engine, it.faction, it.faction_id)
        return has_bearing(decided) or not all(_holds(row, it.turn) for row in theirs)

    async def of(self, view: WorldView) -> Ahead:
        as_of, rows = self._copy
        if as_of != (changes := self._changes):
            self._copy = changes, (rows := await self._runtime.query(Agenda, _STANDING))
        theirs = _rows_of(rows, view.engine, view.faction, view.faction_id)

        def of(kind: str) -> list[Any]:
            holding = (row for row in theirs if row["kind"] == kind and _holds(row, view.turn))
            return [
                row["data"] for row in holding if kind != "planned" or row["until"] == view.turn
            ]

        def fitting(kind: str) -> list[Any]:
            here = [it for it in of(kind) if it["surface_id"] == view.surface_id]
            bases = dict.fromkeys([view.base_id, None])
            return [it for base in bases for it in here if it["base_id"] == base]

        return Ahead(
            directives=of("directive"),
            planned=fitting("planned"),
            queued=fitting("queued"),
            intents=of("intent"),
        )


def _rows_of(rows: list[Row], engine: str, faction: str, number: int | None) -> list[Row]:
    owners = side_of(engine, faction), str(number)
    return [row for row in rows if row["owner"] in owners]


def _holds(row: Row, turn: int) -> bool:
    return bool(row["since"] <= turn and (row["until"] is None or turn <= row["until"]))
