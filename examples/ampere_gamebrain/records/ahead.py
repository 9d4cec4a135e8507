"""What the agenda holds for one view. A copy is kept, so that few decisions wait on a query."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic import BaseModel

from ampere import Record, Runtime
from ampere_gamebrain.contract import TurnPolicy, WorldView, side_of
from ampere_gamebrain.directives import Directive
from ampere_gamebrain.events import AnswerQueued, CommandsAnswered, Decided, TurnPlanned
from ampere_gamebrain.records.agenda import Agenda, agenda, has_bearing
from ampere_gamebrain.records.decisions import Row
from ampere_gamebrain.standing import Entry, Intent, StandingAnswer

_STANDING = agenda.select().where(agenda.c.kind != "deferral", agenda.c.failure.is_(None))


class Ahead(BaseModel):
    """An entry for the view's own base comes before one for any base."""

    directives: list[Directive] = []
    planned: list[Entry] = []
    queued: list[StandingAnswer] = []
    intents: list[Intent] = []
    policy: TurnPolicy | None = None


class Lookahead:
    NEWS = (AnswerQueued, TurnPlanned, CommandsAnswered, Decided)

    def __init__(self, runtime: Runtime, game_id: str) -> None:
        self._runtime = runtime
        self._game_id = game_id
        self._changes = 0
        self._copy: tuple[int, list[Row]] = -1, []  # the rows, as of so many changes

    async def follow(self, news: AsyncIterable[Record]) -> None:
        async for record in news:
            event = record.event
            self._changes += not isinstance(event, Decided) or self._is_changed_by(event)

    def _is_changed_by(self, decided: Decided) -> bool:
        it = decided.record
        side = side_of(it.engine, it.faction)
        theirs = _rows_of(self._copy[1], side, it.faction_id)
        return has_bearing(decided) or not all(_holds(row, side, it.turn) for row in theirs)

    async def of(self, view: WorldView) -> Ahead:
        as_of, rows = self._copy
        if as_of != (changes := self._changes):
            self._copy = changes, (rows := await self._runtime.query(Agenda, _STANDING))
        side, turn = side_of(view.engine, view.faction), view.turn
        holding = [row for row in _rows_of(rows, side, view.faction_id) if _holds(row, side, turn)]
        holding = [row for row in holding if row["kind"] != "planned" or row["until"] == turn]
        holding = [it for it in holding if it["kind"] != "policy" or it["name"] == self._game_id]

        def of(kind: str) -> list[Any]:
            return [row["data"] for row in holding if row["kind"] == kind]

        def fitting(kind: str) -> list[Any]:
            here = [it for it in of(kind) if it["surface_id"] == view.surface_id]
            bases = dict.fromkeys([view.base_id, None])
            return [it for base in bases for it in here if it["base_id"] == base]

        return Ahead(
            directives=of("directive"),
            planned=fitting("planned"),
            queued=fitting("queued"),
            intents=of("intent"),
            policy=next(iter(of("policy")), None),
        )


def _rows_of(rows: list[Row], side: str, number: int | None) -> list[Row]:
    return [row for row in rows if row["owner"] in (side, str(number))]


def _holds(row: Row, side: str, turn: int) -> bool:
    is_timely = row["since"] <= turn and (row["until"] is None or turn <= row["until"])
    return is_timely and row["side"] in (None, side)
