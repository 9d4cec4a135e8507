"""Sees that every view gets one answer and one record, in time, whatever becomes of its run."""

import asyncio
import itertools
import logging
import secrets
from collections import deque
from collections.abc import Coroutine, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from ampere import AmpereError, Runtime, StorageError
from ampere_gamebrain.archivist import study_all
from ampere_gamebrain.contract import Orders, WorldView, check_size, side_of
from ampere_gamebrain.deciding import fog
from ampere_gamebrain.deciding.attached import MOST_WAITING
from ampere_gamebrain.deciding.recording import overtaken
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.events import Decided, DecisionWanted, Overtaken
from ampere_gamebrain.records import lines
from ampere_gamebrain.records.decisions import GameDecisions, decisions, is_answered
from ampere_gamebrain.settings import Settings
from ampere_gamebrain.standing import Seat

# Milliseconds kept back from a deadline. Many model calls can take a while to wind up.
_MARGINS = {"scripted": 250, "agent": 250, "model": 500}
_LONGEST_MS = 10**9
_STOPPED = "the brain stopped"


def allowance(view: WorldView, settings: Settings) -> tuple[float, float] | None:
    """Seconds for the brain, and seconds until the engine is answered regardless."""
    is_watched = settings.kind == "agent" or settings.copilot
    stated = view.decision_deadline_ms
    ms = min(_LONGEST_MS, (0 if is_watched else settings.deadline_ms) if stated is None else stated)
    limits = []
    if ms > 0:
        thinking = max(ms - _MARGINS[settings.kind], ms / 2)
        limits.append((thinking / 1000, (thinking + ms) / 2000))
    if is_watched and settings.agent_timeout:
        limits.append((settings.agent_timeout, settings.agent_timeout + 1))
    return (min(a for a, _ in limits), min(b for _, b in limits)) if limits else None


class Answerer:
    def __init__(self, services: BrainServices, game: str) -> None:
        self.game = game
        self.failures: deque[str] = deque(maxlen=3)
        self.is_healthy = True
        self._services = services
        self._turns: dict[str, int] = {}
        self._open: dict[asyncio.Timeout, WorldView] = {}
        self._cut_short: dict[asyncio.Timeout, str] = {}  # and why
        self._numbers = itertools.count(1)
        self._chores: set[asyncio.Task[None]] = set()

    async def answer(self, view: WorldView, arrived: datetime) -> Orders:
        check_size(to_json(view))
        side = side_of(view.engine, view.faction)
        if view.turn < self._turns.get(side, view.turn):  # so another game has begun
            self.in_background(study_all(self._services))
        self._turns[side] = view.turn
        self._services.seats[view.faction_id] = Seat(side=side, turn=view.turn)
        return (await self._decide(view, arrived)).orders

    async def give_up(self) -> None:
        """Answer every open decision now, with its fallback."""
        while self._open:
            self._cut(self._open, _STOPPED)
            await asyncio.sleep(0.01)
        await self.settled()

    async def resume_numbering(self) -> None:
        """An attached agent may outlive a restart, so no number may mean two decisions."""
        newest = sa.select(decisions.c.wanted["number"].as_integer()).correlate(None)
        last = newest.order_by(decisions.c.position.desc()).limit(1).scalar_subquery()
        past = sa.func.coalesce(last, sa.func.count(decisions.c.position)).label("past")
        (row,) = await self._services.runtime.query(GameDecisions, sa.select(past))
        self._numbers = itertools.count(row["past"] + 1)

    def _cut(self, deadlines: Iterable[asyncio.Timeout], why: str) -> None:
        for deadline in deadlines:
            if not deadline.expired():
                self._cut_short[deadline] = why
                deadline.reschedule(0)

    async def _decide(self, view: WorldView, arrived: datetime) -> Decided:
        settings, gated = self._services.settings, fog.gate(view)
        seconds = allowance(view, settings)
        if settings.kind == "agent" and view.run_id:
            stale = (at for at, it in self._open.items() if it.run_id not in (None, view.run_id))
            self._cut(stale, "the engine began another run")
        wanted = DecisionWanted(
            id=f"decision-{secrets.token_hex(10)}",
            game=self.game,
            view=gated.view.model_dump(mode="json"),
            redacted_deltas=gated.redacted,
            fog_enforced=gated.enforced,
            arrived=arrived,
            due=arrived + timedelta(seconds=seconds[0]) if seconds else None,
            is_on=settings.is_on(view.surface_id),
            brain=settings.kind,
            effort=settings.effort,
            copilot=settings.copilot,
            guard=settings.guard,
            repairs=settings.repair_attempts,
            number=next(self._numbers),
            is_crowded=len(self._open) - len(self._cut_short) >= MOST_WAITING,
            turn_policy=settings.turn_policy,
        )
        spent = (datetime.now(UTC) - arrived).total_seconds()
        try:
            async with asyncio.timeout(seconds and seconds[1] - spent) as deadline:
                self._open[deadline] = view
                outcome = await self._run(wanted)
        except TimeoutError:
            outcome = self._cut_short.get(deadline, "the deadline came first")
        except StorageError as error:
            outcome = str(error)
        except asyncio.CancelledError:
            self._overtake(wanted, gated.view, "the engine stopped waiting")
            raise
        finally:
            del self._open[deadline]
            self._cut_short.pop(deadline, None)
        if isinstance(outcome, str):
            return self._overtake(wanted, gated.view, outcome)
        if settings.decision_log or settings.world_view_store:
            filing = self.in_background(self.file(self._services.runtime, wanted.id))
            due = deadline.when()
            await asyncio.wait([filing], timeout=due and due - asyncio.get_running_loop().time())
        return outcome

    async def _run(self, wanted: DecisionWanted) -> Decided | str:
        """Its output, or why it has none."""
        runtime = self._services.runtime
        run = await runtime.run(wanted, id=wanted.id)
        if run.status == "waiting":  # for an attached agent, or a copilot
            run = await runtime.wait(run.id, until_ended=True)
        return run.output if isinstance(run.output, Decided) else run.reason or run.status

    def _overtake(self, wanted: DecisionWanted, view: WorldView, why: str) -> Decided:
        """The reply does not wait for its record, since the disk may be what is slow."""
        event = overtaken(wanted, view, why)
        self.in_background(self._record(self._services.runtime, event))
        return event

    async def _record(self, runtime: Runtime, event: Overtaken) -> None:
        await runtime.publish(event)
        await self.file(runtime, decision := event.record.decision_id)
        query = sa.select(decisions.c.run).where(decisions.c.id == decision)
        for row in await runtime.query(GameDecisions, query.where(decisions.c.run.is_not(None))):
            await runtime.cancel(row["run"], event.record.degrade_reason or "overtaken")

    async def close_unanswered(self, runtime: Runtime) -> None:
        """The engine has long since played its own choice in those that a crash cut off."""
        query = sa.select(decisions.c.wanted).where(~is_answered)
        for row in await runtime.query(GameDecisions, query):
            wanted = DecisionWanted.model_validate(row["wanted"])
            view = WorldView.model_validate(wanted.view)
            await self.in_background(self._record(runtime, overtaken(wanted, view, _STOPPED)))

    async def file(self, runtime: Runtime, decision: str) -> None:
        """Add a decision to the JSONL log and the store of views."""
        log, store = self._services.settings.decision_log, self._services.settings.world_view_store
        if log or store:
            query = decisions.select().where(decisions.c.id == decision)
            try:
                lines.write(await runtime.query(GameDecisions, query), log, store)
                self.is_healthy = True
            except OSError as error:
                self.complain(f"a decision is in the log, but not in its files: {error}")

    def in_background(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await chore
            except AmpereError as error:
                self.complain(str(error))

        self._chores.add(task := asyncio.create_task(guarded()))
        task.add_done_callback(self._chores.discard)
        return task

    def complain(self, trouble: str) -> None:
        if self.is_healthy:
            logging.getLogger("ampere").warning("%s", trouble)
        self.failures.append(trouble)
        self.is_healthy = False

    async def settled(self) -> None:
        if self._chores:
            await asyncio.wait(self._chores)
