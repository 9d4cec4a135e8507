"""One streamed run of the voice, which can be cut short and keeps what it had said."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ampere import ModelError, Run, Text
from ampere.events import ModelCalled
from ampere_meditator.events import BurstDue, Ending, OfMind, SpeechDue, Spoke, Thought
from ampere_meditator.parts.base import Seat
from ampere_meditator.thinker import shown, uttered

_SUPERSEDED = "superseded"


@dataclass(frozen=True)
class Said:
    event: Thought | Spoke
    error: str | None


async def until_cut(
    seat: Seat,
    trigger: OfMind,
    cut: asyncio.Event,
    *,
    id: str | None = None,
    on_text: Callable[[str], None] = lambda _: None,
    patient: bool = False,
) -> Run:
    """Follow a run to its end. One that is `patient` may take any time over its first word."""
    loop, stall = asyncio.get_running_loop(), seat.setting.stall_seconds
    begun: asyncio.Future[str] = loop.create_future()
    ending: asyncio.Future[str] = loop.create_future()
    clock: asyncio.TimerHandle | None = None

    def end(why: str) -> None:
        if not ending.done():
            ending.set_result(why)

    def wind() -> None:
        nonlocal clock
        if clock:
            clock.cancel()
        clock = loop.call_later(stall, end, f"the model sent nothing for {stall:g} s")

    async def follow() -> Run:
        is_broken = False
        try:
            async for item in seat.runtime.stream(trigger, id=event_id):
                if isinstance(item, Run) and not begun.done():
                    begun.set_result(item.id)
                elif isinstance(item, Text) and (is_broken := is_broken or item.restart):
                    end("the stream broke off")  # a second try would unsay what has been shown
                elif isinstance(item, Text):
                    wind()
                    on_text(item.text)
        except ModelError as error:  # it was resumed with no key, and would be tried for ever
            return await seat.runtime.cancel(begun.result(), str(error))
        assert isinstance(item, Run)
        return item

    async def start_the_clock() -> None:
        """Not before the call leaves, since loading a provider takes seconds."""
        while not id and (await anext(calls)).cause != event_id:
            pass
        if not patient:
            wind()

    async def obey() -> None:
        await cut.wait()
        end(_SUPERSEDED)

    event_id = id or secrets.token_hex(10)
    with seat.runtime.subscribe(ModelCalled) as calls:
        following = asyncio.create_task(follow())
        tasks = [following, asyncio.create_task(start_the_clock()), asyncio.create_task(obey())]
        try:
            for awaited in (ending, begun):
                either: list[asyncio.Future[Any]] = [following, awaited]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not following.done():
                await seat.runtime.cancel(begun.result(), ending.result())
            return await following
        finally:
            for task in tasks:
                task.cancel()
            if clock:
                clock.cancel()


async def utter(
    seat: Seat,
    due: BurstDue | SpeechDue,
    id: str | None,
    cut: asyncio.Event,
    show: Callable[[str], None],
    *,
    patient: bool,
) -> Said:
    """Given the `id` of one that a crash left open, it finishes that."""
    reply, given = "", ""

    def give(text: str) -> None:
        nonlocal given
        if text != given and text.startswith(given):
            show(text[len(given) :])
            given = text

    def on_text(piece: str) -> None:
        nonlocal reply
        reply += piece
        give(shown(due, reply, whole=False))

    run = await until_cut(seat, due, cut, id=id, on_text=on_text, patient=patient)
    if isinstance(run.output, Thought | Spoke):
        give(run.output.text)
        return Said(run.output, None)
    if run.status == "waiting":  # for code that is no more
        await seat.runtime.cancel(run.id)
    ending: Ending = "superseded" if run.reason == _SUPERSEDED else "error"
    event = uttered(seat, due, reply, run.id, ending)
    await seat.runtime.publish(event)
    give(event.text)
    return Said(event, run.reason if ending == "error" else None)
