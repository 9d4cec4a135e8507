"""Builds the parts of a runtime, and starts them."""

import asyncio
from contextlib import ExitStack, suppress
from functools import partial

from ampere.bus.bus import Bus
from ampere.bus.events import builtin
from ampere.bus.storage.location import postgres
from ampere.bus.storage.log import Log
from ampere.errors import ConflictError
from ampere.journal.lost_history import LostHistory
from ampere.memory.episodes import Episodes
from ampere.memory.history import History
from ampere.memory.knowledge import Knowledge
from ampere.memory.recall import MemorySearch
from ampere.memory.vectors.embedder import Embedder
from ampere.plugins.permissions.grants import GRANTS, Grants
from ampere.projections.base import Projection
from ampere.projections.cycles import Cycles
from ampere.projections.projector import Projector
from ampere.projections.questions import Questions
from ampere.projections.references import References
from ampere.projections.run_summaries import RunSummaries
from ampere.projections.runs import Runs
from ampere.projections.spend import Spending
from ampere.projections.timers import Timers
from ampere.propel.services import RunServices
from ampere.relay.relay import Relay
from ampere.runtime.child_runs import ChildRunManager
from ampere.runtime.engine import Engine
from ampere.runtime.history.prune import Policy
from ampere.runtime.joins import JoinManager
from ampere.runtime.options import RuntimeOptions
from ampere.runtime.restores import check_on_opening


def built_in_projections(log: Log) -> list[Projection]:
    live = Runs, Questions, Timers, Knowledge, History
    return [kind(log) for kind in (*live, RunSummaries, Cycles, Episodes, Spending, References)]


async def open_engine(options: RuntimeOptions) -> Engine:
    log = await asyncio.to_thread(
        Log, options.db, options.codec, options.clock(), options.compressed
    )
    with ExitStack() as on_failure:
        on_failure.callback(log.close)
        projector = Projector(log, [*built_in_projections(log), *options.projections])
        bus = Bus(log, options.clock)
        on_failure.pop_all()
    services = partial(_services, options, bus, projector)
    kind: type[Engine] = (
        postgres("runtime.fleet.engine").FleetEngine if log.location.url else Engine
    )
    engine = kind(bus, options, services)
    try:
        engine.load_grants()
        await check_on_opening(bus, projector)
        for granted in options.grants:
            await _grant_once(engine, granted)
        await engine.start()
        if engine.executed:
            engine.repeat(Policy(engine).prune_if_due, 1)
    except BaseException:
        await engine.close()
        raise
    return engine


def _services(
    options: RuntimeOptions, bus: Bus, projector: Projector, engine: Engine
) -> RunServices:
    limits, grants = options.limits, Grants()
    budgets = [budget for spec in options.specs for budget in spec.budgets]
    relay = Relay(
        bus,
        projector,
        grants,
        limits,
        options.model,
        lambda: options.configuration.current,
        budgets,
    )
    memory = MemorySearch(projector, Embedder(bus, projector, relay), bus.now)
    parts = grants, projector, relay, memory, ChildRunManager(engine), JoinManager(engine)
    return RunServices(limits, options.deps, *parts, options.only_model, LostHistory(bus))


async def _grant_once(engine: Engine, granted: builtin.PermissionGranted) -> None:
    grants = engine.services.grants
    while granted.permission not in grants.of(granted.subject):
        with suppress(ConflictError):  # another process has appended, perhaps a revocation
            await engine.bus.append(GRANTS, grants.seq + 1, granted)
