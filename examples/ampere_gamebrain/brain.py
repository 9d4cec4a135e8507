"""The object that programs embed."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from os import PathLike
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from ampere import Limits, Runtime, UsageError
from ampere.ui import serve
from ampere_gamebrain.answering import Answerer
from ampere_gamebrain.archivist import Archivist, study_all
from ampere_gamebrain.claude_code import ClaudeCode
from ampere_gamebrain.contract import Orders, WorldView, faults
from ampere_gamebrain.deciding.decider import Decider
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.directives import read_plan
from ampere_gamebrain.knowledge.doctrine import read_doctrine
from ampere_gamebrain.knowledge.library import Library
from ampere_gamebrain.records import calls, coverage
from ampere_gamebrain.records.agenda import Agenda
from ampere_gamebrain.records.ahead import Lookahead
from ampere_gamebrain.records.decisions import GameDecisions
from ampere_gamebrain.settings import load
from ampere_gamebrain.web import PAGE, routes


class GameBrain:
    """Open it with `async with`. `config` is an na.toml, and `settings` are its keys."""

    def __init__(
        self,
        db: str | PathLike[str] = "ampere.db",
        *,
        config: str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        self.game_id = f"game-{secrets.token_hex(4)}"
        chosen = load(config, **settings)
        if chosen.quipu_url:
            logging.getLogger("ampere").warning("quipu_url is ignored: knowledge is in the log")
        if isinstance(chosen.model, ClaudeCode):
            chosen.model.program()  # for its error
        self._db = db
        self._doctrine = read_doctrine(chosen.doctrine)
        self._services = services = BrainServices(
            chosen, read_plan(chosen.plan) if chosen.plan else []
        )
        self.runtime = services.runtime = Runtime(
            db,
            agents=[Decider(), Archivist()],
            model=chosen.model if chosen.kind == "model" else None,
            config=chosen.relay,
            deps=services,
            projections=[GameDecisions(), Agenda()],
            # A malformed answer falls back at once.
            limits=Limits(reasks=0, model_retries=chosen.transient_attempts - 1),
        )
        services.library = Library(self.runtime)
        services.lookahead = Lookahead(self.runtime, self.game_id)
        self._answerer = Answerer(services, self.game_id)
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            if str(self._db) != ":memory:":
                # With no agents, so that no decision is resumed before it can be closed.
                async with Runtime(self._db, projections=[GameDecisions()]) as reader:
                    # A second brain would take the first one's open decisions for a crash's.
                    if not stack.enter_context(reader.lock("gamebrain")):
                        raise UsageError(
                            "another game brain is using this log; choose one with --db"
                        )
                    await self._answerer.close_unanswered(reader)
            await stack.enter_async_context(self.runtime)
            if file := self._services.settings.provider_log:
                ends = self.runtime.subscribe(*calls.NEWS, buffer=100_000)
                lines = calls.write(ends, file, self.game_id, self._answerer.complain)
                stack.push_async_callback(asyncio.wait, [asyncio.create_task(lines)])
                stack.enter_context(ends)
            stack.push_async_callback(self._answerer.give_up)
            await self._answerer.resume_numbering()
            await self._services.library.replace(lambda it: it.tier == "doctrine", self._doctrine)
            await self.learn()
            for cache in self._services.library, self._services.lookahead:
                news = stack.enter_context(self.runtime.subscribe(*cache.NEWS))
                stack.callback(asyncio.create_task(cache.follow(news)).cancel)
            await self._services.library.shelf(None, -1)
            if self._services.settings.kind == "model":
                await self.runtime.load_models()
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def decide(self, view: WorldView | Mapping[str, Any]) -> Orders:
        """Raises `UsageError` for a malformed view. Any other trouble gives degraded orders."""
        arrived = datetime.now(UTC)
        try:
            return await self._answerer.answer(WorldView.model_validate(view), arrived)
        except ValidationError as error:
            raise UsageError(faults(error)) from None
        except PydanticSerializationError as error:
            raise UsageError(f"the view is not JSON: {error}") from None

    @asynccontextmanager
    async def serve(self, port: int = 8000) -> AsyncIterator[str]:
        """Serve the contract and the UI for the length of an `async with`, which gives the URL."""
        ours = routes(self._services, self._answerer)
        async with serve(self.runtime, port=port, pages=[PAGE], routes=ours) as url:
            try:
                yield url
            finally:
                await self._answerer.give_up()

    async def coverage(self, game_id: str | None = None) -> dict[str, Any]:
        """Who decided, in one game or in all that the log holds."""
        await self._answerer.settled()
        return coverage.summarise(await coverage.lines_of(self.runtime, game_id))

    async def learn(self) -> None:
        """Learn tactics and opponent patterns from the decisions not yet studied."""
        await self._answerer.settled()
        await study_all(self._services)
