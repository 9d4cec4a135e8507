"""`/health`, and `/metrics` for Prometheus. The figures are the whole log's, read when scraped."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from typing import Any, get_args

import prometheus_client as prometheus
import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.storage.log import PAGE
from ampere.errors import AmpereError
from ampere.projections.questions import Questions, is_open, questions
from ampere.projections.runs import Runs, Status, is_queued, runs
from ampere.projections.spend import Spending, spend
from ampere.runtime.engine import Engine
from ampere.runtime.runtime import Runtime, engine_of
from ampere.serving.callers import caller_of, require

_HEALTH_SECONDS = 5
_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_OF_MODELS = builtin.ModelCalled, builtin.ModelReplied, builtin.ModelFailed, builtin.ModelRetried
_SPENT = {
    "calls": ("ampere_model_calls", "Model calls that were billed."),
    "input_tokens": ("ampere_input_tokens", "Tokens sent to models."),
    "output_tokens": ("ampere_output_tokens", "Tokens written by models."),
    "dollars": ("ampere_spend_dollars", "The cost of the calls whose price is known."),
    "unpriced": ("ampere_unpriced_calls", "Model calls whose cost is unknown."),
}


def operations(runtime: Runtime[Any]) -> tuple[Route, Route]:
    """The routes for health, which is for anyone, and for metrics."""
    scrapers: dict[Engine, _Scraper] = {}

    async def health(_: Request) -> Response:
        try:
            async with asyncio.timeout(_HEALTH_SECONDS):
                await engine_of(runtime).bus.refresh()  # through the writer, to the database
        except (AmpereError, TimeoutError):
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        require(caller_of(request), "read", all_tenants=True)
        if (engine := engine_of(runtime)) not in scrapers:
            scrapers.clear()
            scrapers[engine] = _Scraper(engine)
        return Response(await scrapers[engine].scrape(), media_type=prometheus.CONTENT_TYPE_LATEST)

    return Route("/health", health), Route("/metrics", metrics)


class _Scraper:
    """Latency and errors count from when this process opened the log."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._position = engine.opened_at
        self._begun: dict[tuple[str, str | None], tuple[datetime, str]] = {}
        self._families: list[Metric] = []
        self._scraping = asyncio.Lock()
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        self._latency = prometheus.Histogram(
            "ampere_model_seconds",
            "How long a model took to give a whole reply.",
            ["model"],
            registry=self._registry,
            buckets=_BUCKETS,
        )
        self._errors = prometheus.Counter(
            "ampere_model_errors",
            "Requests to models that failed.",
            ["model", "code"],
            registry=self._registry,
        )

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)

    async def scrape(self) -> bytes:
        engine = self._engine
        async with self._scraping:
            await engine.bus.refresh()
            await asyncio.to_thread(self._read_calls, engine.bus.position)
            counted = await engine.projector.read(self._count, Runs, Questions, Spending)
            self._families = [*counted, *await self._backlog()]
            return prometheus.generate_latest(self._registry)

    def _read_calls(self, head: int) -> None:
        log = self._engine.bus.log
        types = log.codec.registry.names(*_OF_MODELS)
        while self._position < head:
            for record in (page := log.read(self._position, head, types)):
                self._note(record, record.data or {})
            self._position = page[-1].position if len(page) == PAGE else head

    def _note(self, record: Record, data: dict[str, Any]) -> None:
        call = record.stream, record.call
        if record.is_a(builtin.ModelCalled):
            self._begun[call] = record.time, data.get("model", "")
            return
        since, model = self._begun.get(call, (None, data.get("model", "")))
        if record.is_a(builtin.ModelRetried):
            self._errors.labels(model, "retried").inc()
            return
        self._begun.pop(call, None)
        if record.is_a(builtin.ModelReplied) and since:
            self._latency.labels(model).observe((record.time - since).total_seconds())
        elif "error" in data and not data.get("interrupted"):
            self._errors.labels(model, data.get("code", "model")).inc()

    def _count(self, db: sa.Connection) -> list[Metric]:
        by_status = GaugeMetricFamily("ampere_runs", "Runs.", labels=["agent", "status"])
        groups: Any = runs.c["agent", "status"]
        counts: Any = db.execute(sa.select(*groups, sa.func.count()).group_by(*groups))
        found = {(agent, status): count for agent, status, count in counts}
        for agent in sorted({*self._engine.consumers, *(agent for agent, _ in found)}):
            for status in get_args(Status):
                by_status.add_metric([agent, status], found.get((agent, status), 0))
        now = self._engine.bus.now().timestamp()
        in_time = questions.c.deadline.is_(None) | (questions.c.deadline > now)
        asked = db.scalar(sa.select(sa.func.count()).where(is_open, in_time))
        families: list[Metric] = [
            by_status,
            GaugeMetricFamily("ampere_open_questions", "Questions that await a person.", asked),
        ]
        groups = spend.c["agent", "model"]
        sums = [sa.func.sum(spend.c[column]).label(column) for column in _SPENT]
        rows = db.execute(sa.select(*groups, *sums).group_by(*groups)).mappings().all()
        for column, (name, about) in _SPENT.items():
            families.append(family := CounterMetricFamily(name, about, labels=["agent", "model"]))
            for row in rows:
                family.add_metric([row["agent"], row["model"]], float(row[column]))
        return families

    async def _backlog(self) -> list[Metric]:
        """Triggers whose runs have not begun, and runs that wait for a slot or for their turn."""
        engine, query = self._engine, sa.select(runs.c.started).where(is_queued)
        since = [it.time for each in engine.consumers.values() async for it in each.unstarted()]
        started = await engine.projector.read(lambda db: db.scalars(query).all(), Runs)
        since += map(datetime.fromisoformat, started)
        age = max(0, (engine.bus.now() - min(since)).total_seconds()) if since else 0
        return [
            GaugeMetricFamily("ampere_backlog", "Runs that have yet to begin.", len(since)),
            GaugeMetricFamily("ampere_backlog_age_seconds", "The wait of the oldest of them.", age),
        ]
