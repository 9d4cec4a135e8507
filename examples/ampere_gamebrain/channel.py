"""Orders that nobody asked for, passed to the game through two files in its folder."""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StrictInt, model_validator

from ampere_gamebrain.contract import Closed
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.events import CommandsAnswered, CommandsSent
from ampere_gamebrain.standing import Intent

VERBS = {"move": "veh x y", "skip": "veh", "build": "base item"}

_MOST_ORDERS = 32
_POLL_SECONDS = 0.05


class Order(Closed):
    verb: str | None = None
    args: list[StrictInt] = []
    command: str | None = None
    intent: Intent | None = None

    @property
    def words(self) -> list[str]:
        return self.command.split() if self.command else [self.verb or "", *map(str, self.args)]

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        verb, *numbers = self.words or [""]
        if self.command and self.verb:
            raise ValueError("give a verb or a command, not both")
        if verb not in VERBS:
            raise ValueError(f"verb: it is one of {', '.join(VERBS)}")
        are_whole = all(re.fullmatch(r"-?[0-9]{1,9}", number) for number in numbers)
        if len(numbers) != len(VERBS[verb].split()) or not are_whole:
            raise ValueError(f"args: {verb} takes the integers {VERBS[verb]}")
        return self


class Batch(Closed):
    orders: Annotated[list[Order], Field(min_length=1, max_length=_MOST_ORDERS)]
    timeout_s: Annotated[float, Field(gt=0, le=120)] = 5

    @model_validator(mode="before")
    @classmethod
    def _of_one(cls, body: Any) -> Any:
        if not isinstance(body, dict) or "orders" in body:
            return body
        timeout = {"timeout_s": body.pop("timeout_s")} if "timeout_s" in body else {}
        return {"orders": [body], **timeout}


class _Result(BaseModel):
    ok: bool = False
    command: Any = None
    detail: Any = None
    turn: Any = None
    halted: Any = None
    results: list[dict[str, Any]] | None = None
    dropped: Any = 0


class Channel:
    def __init__(self, services: BrainServices) -> None:
        self._runtime = services.runtime
        self._folder = services.settings.game_dir
        self._seats = services.seats
        self._lock = asyncio.Lock()

    @property
    def obstacle(self) -> str | None:
        if self._folder is None:
            return "no game folder is set: give game_dir under [run], or NA_GAME_DIR"
        return None if self._folder.is_dir() else f"{self._folder} is not a folder"

    async def send(self, batch: Batch) -> dict[str, Any]:
        commands = [" ".join(order.words) for order in batch.orders]
        text = "\n".join(commands)
        if self._folder is None or self.obstacle:
            return _reply("unavailable", _Result(command=text, detail=self.obstacle), 0)
        async with self._lock:
            await self._runtime.publish(CommandsSent(commands=commands))
            began = time.monotonic()
            try:
                result = await _exchange(self._folder, text, batch.timeout_s)
                status = "ok" if result.ok else "refused"
            except TimeoutError:
                status, result = "unknown", _Result(command=text, detail="the game did not answer")
            except OSError as error:
                status, result = "unavailable", _Result(command=text, detail=str(error))
            reply = _reply(status, result, time.monotonic() - began)
            each = result.results or [{"ok": result.ok}] * (len(commands) == 1)
            done = [order for order, it in zip(batch.orders, each, strict=False) if it.get("ok")]
            answered = CommandsAnswered(
                reply=reply,
                built=[int(order.words[1]) for order in done if order.words[0] == "build"],
                intents=[
                    (it.intent, self._seats[it.intent.faction_id]) for it in done if it.intent
                ],
            )
            await self._runtime.publish(answered)
        return reply


def _reply(status: str, result: _Result, waited: float) -> dict[str, Any]:
    rest = {"results": result.results or [], "waited_s": round(waited, 3)}
    return {"status": status, **result.model_dump(exclude={"ok"}), **rest}


async def _exchange(folder: Path, text: str, seconds: float) -> _Result:
    command, result = folder / "na-command", folder / "na-command-result"
    result.unlink(missing_ok=True)
    (draft := command.with_suffix(".tmp")).write_bytes(f"{text}\n".encode())
    draft.replace(command)
    try:
        async with asyncio.timeout(seconds):
            while True:
                with suppress(FileNotFoundError, ValueError):  # not yet written, or not all of it
                    return _Result.model_validate_json(result.read_text("utf-8-sig", "replace"))
                await asyncio.sleep(_POLL_SECONDS)
    finally:
        command.unlink(missing_ok=True)  # or the game might obey it turns later
