"""One streamed run of the voice, which can be cut short and keeps what it had said."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ampere import ModelError, Run, Text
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
    on_text: Callable[[Text], None] = lambda _: None,
    patient: bool = False,
) -> Run:
    """Follow a run to its end. One that is `patient` may take any time over its first word."""
    loop, stall = asyncio.get_running_loop(), seat.setting.stall_seconds
    begun: asyncio.Future[str] = loop.create_future()
    heard = None if patient else loop.time()

    async def follow() -> Run:
        nonlocal heard
        try:
            async for item in seat.runtime.stream(trigger, id=id):
                if isinstance(item, Text):
                    heard = loop.time()
                    on_text(item)
                elif isinstance(item, Run) and not begun.done():
                    begun.set_result(item.id)
        except ModelError as error:  # it was resumed with no key, and would be tried for ever
            return await seat.runtime.cancel(begun.result(), str(error))
        assert isinstance(item, Run)
        return item

    following, cutting = asyncio.create_task(follow()), asyncio.create_task(cut.wait())
    try:
        while not following.done():
            left = stall if heard is None else heard + stall - loop.time()
            if cutting.done() or left <= 0:
                either: list[asyncio.Future[Any]] = [following, begun]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                why = _SUPERSEDED if cutting.done() else f"the model sent nothing for {stall:g} s"
                if begun.done():
                    await seat.runtime.cancel(begun.result(), why)
                break
            await asyncio.wait([following, cutting], timeout=left, return_when="FIRST_COMPLETED")
        return await following
    finally:
        following.cancel()
        cutting.cancel()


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
        if len(text) > len(given):
            show(text[len(given) :])
            given = text

    def on_text(piece: Text) -> None:
        nonlocal reply, given
        if piece.restart:
            reply = given = ""
        reply += piece.text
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
