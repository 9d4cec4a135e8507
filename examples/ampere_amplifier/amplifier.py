"""The object that programs open."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ampere import Runtime, UsageError
from ampere.config import Retention
from ampere.plugins import KnowledgeQuery
from ampere.ui import serve
from ampere_amplifier import boundaries, events, viewer
from ampere_amplifier.backends import Backends, name_of
from ampere_amplifier.base import TEAM
from ampere_amplifier.conditions import Conditions
from ampere_amplifier.distillation import DOMAINS, Distiller, Trials
from ampere_amplifier.jobs import Job
from ampere_amplifier.journal import Entry, Journal
from ampere_amplifier.modes import MODES, Explorer, urls_in
from ampere_amplifier.pages import host_of
from ampere_amplifier.session import Session
from ampere_amplifier.stream import SupervisorScores, ThoughtStream
from ampere_amplifier.supervisor import Supervisor
from ampere_amplifier.thinker import Answerer, Thinker
from ampere_amplifier.thinking import Thinking
from ampere_amplifier.watcher import Watcher

PROJECTIONS = (ThoughtStream, SupervisorScores, Journal, boundaries.Boundaries, Trials)
LONGEST_INPUT = 20_000
MOST_SOURCES = 10


class Amplifier:
    """Open it with `async with`. Each way of thinking yields its journal's entries as they come.

    With no `model`, it uses what is available of Ollama, GLM, DeepSeek and the embedded model.
    `cloud_model` is what the router escalates to, and `cloud_budget` the dollars for a day.
    With `retention`, such as "7d", older runs are pruned. Thoughts and reviews stay.
    """

    def __init__(
        self,
        db: str | PathLike[str] = "ampere.db",
        *,
        model: Any = None,
        cloud_model: Any = None,
        cloud_budget: float = 1,
        journal_dir: str | PathLike[str] = "journals",
        ollama_model: str = "granite3.1-dense:2b",
        glm_model: str = "glm-4-flash",
        deepseek_model: str = "deepseek-chat",
        retention: timedelta | str | None = None,
    ) -> None:
        if not 0 <= cloud_budget < 1e9:
            raise UsageError("the cloud budget is a number of dollars, from 0 up")
        cloud = [cloud_model] if cloud_model and cloud_budget else []
        if model:
            backends = Backends([model, *cloud], cloud)
        else:
            names = ollama_model, glm_model, deepseek_model
            backends = Backends.available(*names, cloud if cloud_model else None, cloud_budget)
        lessons = [KnowledgeQuery(f"team:{TEAM}")]
        thinker = Thinker()
        self.runtime: Runtime[Any] = Runtime(
            db,
            agents=[thinker, Answerer(), Supervisor(), Explorer(), Watcher(), Distiller()],
            config=backends.config(cloud_budget, _policy(retention)),
            grants={agent.name: lessons for agent in (Thinker, Answerer, Distiller)},
            projections=[projection() for projection in PROJECTIONS],
        )
        thinker.runtime = self.runtime
        self._models = [*map(name_of, backends.chain)]
        self._cloud = tuple(map(name_of, backends.cloud))
        self._review_every: float | None = None
        self._session = Session(self.runtime, Path(journal_dir).expanduser())

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.runtime)
            await stack.enter_async_context(self._session.open(self._models))
            self._opened = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    @property
    def journal(self) -> Path:
        """This session's JSON Lines file. The Markdown one lies beside it."""
        return self._session.path

    def viewer(self, port: int = 8770) -> AbstractAsyncContextManager[str]:
        """Serve the UI, with the amplifier's page, for an `async with` that gives its address."""
        routes = viewer.routes(self.runtime, lambda: self._review_every)
        return serve(self.runtime, port=port, pages=[viewer.PAGE], routes=routes)

    async def routing(self) -> dict[str, Any]:
        """Where the router has sent prompts, and how well its confidence matched the results."""
        return await boundaries.report(self.runtime)

    def think(
        self,
        context: str = "",
        *,
        interval: float = 5,
        temperature: float = 0.9,
        supervise: bool = False,
        supervisor_interval: float = 30,
        max_thoughts: int | None = None,
        max_tokens: int = 200,
        model_directives: bool = False,
    ) -> AsyncIterator[Entry]:
        """Think, pause for the interval, and think again, for ever or `max_thoughts` times."""
        _check_texts([context])
        if not (0 <= interval < 1e9 and 0 < supervisor_interval < 1e9 and 0 <= temperature <= 2):
            raise UsageError("intervals are seconds, from 0 up, and a temperature is from 0 to 2")
        _check_counts(max_tokens=max_tokens)
        asked = Conditions(context.strip(), temperature=temperature, interval=interval)
        session = self._session.name
        tick = events.Tick(
            session=session, cloud=self._cloud, max_tokens=max_tokens, subject=asked.subject
        )
        review = events.ReviewDue(session=session, by_model=model_directives)
        every = self._review_every = supervisor_interval if supervise or model_directives else None
        thinking = Thinking(self.runtime, asked, tick, review, every, max_thoughts)
        return self._session.during(thinking.go_on)

    async def review(self, *, seed: int | None = None, by_model: bool = False) -> None:
        """Have the supervisor look now. A `seed` fixes the choices of its rules."""
        due = events.ReviewDue(session=self._session.name, seed=seed, by_model=by_model)
        await self.runtime.run(due)

    def ask(self, question: str) -> AsyncIterator[Entry]:
        """Put a question through the router, ahead of whatever else waits for a model."""
        _check_given("a question", [question])
        asked = events.Asked(session=self._session.name, cloud=self._cloud, question=question)
        return self._session.during(lambda job: job.run(asked))

    def explore(self, mode: str, *inputs: str, steps: int = 5) -> AsyncIterator[Entry]:
        """Reporter takes an address, connector two or more sources, and the others one text."""
        if mode not in MODES or steps < 1:
            raise UsageError(f"a mode takes one step or more, and is one of {', '.join(MODES)}")
        _check_given(f"{mode}'s {MODES[mode].input}", inputs)
        if len(inputs) not in (range(2, MOST_SOURCES + 1) if mode == "connector" else [1]):
            raise UsageError(
                f"connector takes 2 to {MOST_SOURCES} sources, and other modes one input"
            )
        steps = len(MODES[mode].steps) if mode == "connector" else steps
        given = tuple(text.strip() for text in inputs)
        asked = events.Explore(session=self._session.name, mode=mode, inputs=given, steps=steps)
        hosts = [*map(host_of, urls_in(asked))]

        async def work(job: Job) -> None:
            for host in hosts:
                await self.runtime.grant(Explorer.name, host)
            await job.run(asked)

        return self._session.during(work)

    def watch(self, url: str, *, interval: float = 5, max_checks: int = 5) -> AsyncIterator[Entry]:
        """Read a page again and again, and comment on what has changed."""
        host, session = host_of(url := url.strip()), self._session.name
        _check_texts([url])
        _check_counts(max_checks=max_checks)
        if not 0 <= interval < 1e9:
            raise UsageError("an interval is seconds, from 0 up")

        async def work(job: Job) -> None:
            await self.runtime.grant(Watcher.name, host)
            before = None
            for number in range(1, max_checks + 1):
                await asyncio.sleep(interval * (number > 1))
                check = events.Check(session=session, url=url, number=number, before=before)
                seen = (await job.run(check)).output
                before = (seen and seen.snapshot) or before

        return self._session.during(work)

    def distill(
        self, domain: str = "all", *, iterations: int = 5, promote_threshold: int = 3
    ) -> AsyncIterator[Entry]:
        """Try so many lessons in a domain, which may be any subject, or in each built-in one."""
        _check_given("a domain", [domain])
        _check_counts(iterations=iterations, promote_threshold=promote_threshold)
        session = self._session.name

        async def work(job: Job) -> None:
            for each in DOMAINS if domain == "all" else [domain]:
                study = events.Study(
                    session=session, domain=each, promote_threshold=promote_threshold
                )
                for _ in range(iterations):
                    if (await job.run(study)).status != "completed":
                        return

        return self._session.during(work)


def _policy(retention: timedelta | str | None) -> Retention | None:
    try:
        return None if retention is None else Retention(retention)
    except ValueError:
        raise UsageError("retention is an age, such as 12h or 30d") from None


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise UsageError(f"{name} must be 1 or more")


def _check_given(what: str, texts: Sequence[str]) -> None:
    if not (texts and all(text.strip() for text in texts)):
        raise UsageError(f"{what} cannot be empty")
    _check_texts(texts)


def _check_texts(texts: Sequence[str]) -> None:
    if any(len(text) > LONGEST_INPUT for text in texts):
        raise UsageError(f"an input can have at most {LONGEST_INPUT:,} characters")
    if any(re.search("[\0\ud800-\udfff]", text) for text in texts):
        raise UsageError("an input is not UTF-8 text")
