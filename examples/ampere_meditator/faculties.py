"""Gives a mind's components their turns: by the clock, at boundaries, and when a peer speaks."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from math import inf
from typing import Any

from ampere_meditator.archml.elements import Element
from ampere_meditator.archml.references import OFF, resolve
from ampere_meditator.chronicle import State
from ampere_meditator.events import Bid, ClockDue, Spoke, Stirred, Worked
from ampere_meditator.frame import tail_length
from ampere_meditator.member import Member
from ampere_meditator.parts.attention import Ear, Timeout
from ampere_meditator.parts.base import Component, Glimpse, Observer, Seat, Sense
from ampere_meditator.parts.memory import Memory
from ampere_meditator.parts.observers import Breaker, LoopDetector
from ampere_meditator.parts.speech import Speech
from ampere_meditator.parts.structure import Commons
from ampere_meditator.recollection import Passage, Recollection

_SHORTEST_TIMER = 0.5
_LONGEST_TIMER = 1e9
_LONGEST_BLOCK = 12_000


@dataclass
class _Habit:
    """What a component carries from one turn to the next. It starts afresh at each waking."""

    fired: float = -inf
    offset: int = 0  # how long the stream was then
    boundaries: int = 0
    memo: dict[str, Any] = field(default_factory=dict)
    turn: asyncio.Task[None] | None = None

    @property
    def rested(self) -> float:
        return time.monotonic() - self.fired

    @property
    def is_busy(self) -> bool:
        return self.turn is not None and not self.turn.done()


def _span(part: Timeout | Sense) -> float:
    return min(_LONGEST_TIMER, max(_SHORTEST_TIMER, random.gauss(part.timeout, part.sigma)))


class Faculties:
    def __init__(
        self,
        mind: Member,
        society: list[Seat],
        offer: Callable[[Bid, Component], Coroutine[Any, Any, None]],
        speak: Callable[[Speech, str, str | None], Coroutine[Any, Any, None]],
    ) -> None:
        self._offer = offer
        self._speak = speak
        self._mind = mind
        self._seat = mind.seat
        self._society = society
        self._habits: dict[str, _Habit] = defaultdict(_Habit)
        self._clocked: dict[str, Timeout | Sense] = {}

    async def start(self) -> None:
        """The runtime keeps the timers, so one that was running goes on through a sleep."""
        self._take_turn(self._seat.the(Memory), self._consolidate())
        parts: list[Timeout | Sense] = [*self._seat.all(Timeout), *self._seat.all(Sense)]
        self._clocked = {part.id: part for part in parts}
        pending, now = await self._seat.runtime.timers(), datetime.now(UTC)
        has_lived = (await self._mind.kept.state()).bursts > 0
        for part in parts:
            due = pending.get(self._timer_of(part))
            if due is None and has_lived and isinstance(part, Sense):  # it ran out meanwhile
                await self._set_timer(part, _SHORTEST_TIMER)
            elif due is None or (due - now).total_seconds() > part.timeout + 3 * part.sigma:
                await self._set_timer(part, _span(part))

    async def stop(self, patience: float) -> None:
        self._clocked = {}
        if turns := [habit.turn for habit in self._habits.values() if habit.turn]:
            await asyncio.wait(turns, timeout=patience)

    # By the clock

    def on_clock(self, part_id: str) -> None:
        if part := self._clocked.get(part_id):
            self._mind.in_background(self._keep_time(part))

    async def _keep_time(self, part: Timeout | Sense) -> None:
        left = self._last_reset(part) + _span(part) - time.monotonic()
        if left <= 0:
            await self._mind.carrying_on(self._tick(part), part.id, f"{part.title} failed")
        await self._set_timer(part, left if left > 0 else _span(part))

    def _timer_of(self, part: Component) -> str:
        return f"meditator {self._seat.mind} {part.id}"

    async def _set_timer(self, part: Component, seconds: float) -> None:
        due = ClockDue(mind=self._seat.mind, part=part.id)
        await self._seat.runtime.schedule(due, after=seconds, name=self._timer_of(part))

    async def _tick(self, part: Timeout | Sense) -> None:
        if isinstance(part, Timeout):
            await self._offer(part.bid(part.prompt or "Time passes."), part)
        elif part.works:
            await self._stir(part, Passage("", 0, 0, 0), self._habits[part.id].memo)

    def _last_reset(self, part: Timeout | Sense) -> float:
        if not isinstance(part, Timeout) or part.reset.strip() in ("", OFF):
            return -inf
        target, topic = resolve(part.element, "reset")
        return max(self._mind.wire.last_active(seat.name, topic) for seat in self._behind(target))

    def _behind(self, element: Element) -> list[Seat]:
        """The member that an element belongs to, or all that a commons joins."""
        around = [*element.lineage()]
        if owners := [seat for seat in self._society if seat.parts[0].element in around]:
            return owners
        listed = Commons.listed_in(element.attrs.get("members", "all"))
        return [seat for seat in self._society if not listed or seat.name in listed]

    def _source(self, part: Component, attribute: str) -> Seat | None:
        written = part.element.attrs.get(attribute, "").strip()
        if written in ("", OFF):
            return None if written else self._seat
        return self._behind(resolve(part.element, attribute)[0])[0]

    # At boundaries

    async def at_boundary(self, whose: str, addressed: str | None) -> bool:
        """A burst of the mind `whose` is complete. Returns whether a reply is being weighed."""
        answering, seen = False, {}
        for part in self._seat.all(Observer):
            beat, source = self._source(part, "boundarysrc"), self._source(part, "src")
            if not (beat and source and beat.mind == whose and part.works):
                continue
            habit = self._habits[part.id]
            habit.boundaries += 1
            heard = addressed if isinstance(part, Speech) else None
            if habit.is_busy or (habit.boundaries % part.every and not heard):
                continue
            if (view := (source.mind, part.window)) not in seen:
                kept = Recollection(source.runtime, source.mind)
                seen[view] = await kept.latest(await kept.state(), part.window)
            passage = seen[view]
            cue = habit.memo | {"now": time.time(), "addressed": heard}
            fresh, energy = passage.end - habit.offset, self._mind.spending.energy
            if part.is_due(
                Glimpse(
                    habit.boundaries, passage.text, fresh, habit.rested, energy, bool(heard), cue
                )
            ):
                answering |= bool(heard)
                self._take_turn(part, self._observe(part, passage, cue))
        return answering

    def consolidate(self, state: State) -> None:
        memory = self._seat.the(Memory)
        if self._overflow(state) >= memory.block_min and not self._habits[memory.id].is_busy:
            self._take_turn(memory, self._consolidate())

    def _overflow(self, state: State) -> int:
        return state.length - tail_length(self._seat) - state.summarised

    async def _consolidate(self) -> None:
        memory, kept = self._seat.the(Memory), self._mind.kept
        while self._overflow(state := await kept.state()) >= memory.block_min:
            through = state.summarised + min(self._overflow(state), _LONGEST_BLOCK)
            block = await kept.passage(state.summarised, through)
            # Whole words, where it has any.
            text = block.text[: block.text.rfind(" ", len(block.text) // 2) + 1] or block.text
            cue = state.model_dump(include={"story", "recent", "folds"})
            cue["through"] = state.summarised + len(text)
            if not await self._stir(memory, replace(block, text=text), cue):
                return
            state = await kept.state()
            self._mind.show(
                "memory/compressed",
                recentLen=len(state.recent),
                storyLen=len(state.story),
                recentPreview=state.recent[:400],
                storyPreview=state.story[:400],
            )
            if self._mind.drowsy.is_set():
                return

    async def _observe(self, part: Observer, passage: Passage, cue: dict[str, Any]) -> None:
        result = await self._stir(part, passage, cue)
        if self._mind.drowsy.is_set() or not result:
            return
        if isinstance(part, Speech) and result.result["say"]:
            await self._speak(part, result.result["say"], cue["addressed"])
        elif isinstance(part, LoopDetector) and (loop := result.result["loop"]):
            breakers = [
                breaker
                for breaker in self._seat.all(Breaker)
                if breaker.wired("loopsrc", part) is part
                and self._habits[breaker.id].rested >= breaker.cooldown
            ]
            await asyncio.gather(*(self._stir(each, passage, loop) for each in breakers))

    def _take_turn(self, part: Component, work: Coroutine[Any, Any, None]) -> None:
        self._habits[part.id].turn = self._mind.in_background(work)

    async def _stir(self, part: Component, seen: Passage, cue: dict[str, Any]) -> Worked | None:
        where = {"text": seen.text, "first": seen.first, "last": seen.last}
        stirred = Stirred.model_validate(
            {"mind": self._seat.mind, "part": part.id, "cue": cue} | where
        )
        run = await self._seat.runtime.run(stirred)
        if run.status == "waiting":
            await self._mind.notice(part.id, f"{part.title} waits for you; see `ampere inbox`")
            run = await self._seat.runtime.wait(run.id, until_ended=True)
        await self._mind.notice(part.id, run.reason and f"{part.title} failed: {run.reason}")
        if not isinstance(worked := run.output, Worked):
            return None
        habit = self._habits[part.id]
        habit.memo = worked.result
        if worked.fired:
            habit.fired, habit.offset = time.monotonic(), seen.end
        return worked

    # When a peer speaks

    def overhear(self, spoke: Spoke) -> None:
        speaker = next((seat for seat in self._society if seat.mind == spoke.mind), None)
        for ear in self._seat.all(Ear) if speaker and spoke.text else ():
            if ear.source.strip() == OFF or (ear.ignore_self and speaker is self._seat):
                continue
            assert speaker
            target, topic = resolve(ear.element, "from")
            voices = [part.element for part in speaker.parts if part.id == spoke.part]
            is_heard = speaker in self._behind(target) if topic == "gossip" else target in voices
            habit = self._habits[ear.id]
            if is_heard and habit.rested >= ear.cooldown:
                habit.fired = time.monotonic()
                name = speaker.name.capitalize() if topic == "gossip" else ear.speaker
                bid = ear.bid(Bid(spoke.text, source="Peer", type="Peer", speaker=name))
                self._mind.in_background(self._offer(bid, ear))
