"""A failure in the runtime's own work is raised or logged, and stops nothing else."""

import asyncio
import inspect

import pytest
import sqlalchemy as sa

from ampere import Agent, Event, Limits, Plan, Runtime, StorageError
from ampere.bus.bus import Bus
from ampere.bus.storage.log import Log
from ampere.plugins.mcp.servers import McpServers
from ampere.projections import Projection
from ampere.projections.projector import Projector
from ampere.relay.relay import Relay

PARTS = [Bus, Projector, Log, McpServers, Relay]
# Large enough for the trigger, and too small for `RunStarted`.
CRAMPED = Limits(event_bytes=20)


class Ping(Event):
    pass


class Echo(Agent[Ping, str]):
    async def plan(self, ctx, observation):
        return Plan("pong")


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("failing", PARTS, ids=lambda part: part.__name__)
async def test_a_part_that_fails_to_close_leaves_no_other_open(failing, db, monkeypatch):
    closed = []

    def watch(part, close):
        def note():
            closed.append(part)
            if part is failing:
                raise OSError("stuck")

        async def close_later(self):
            await close(self)
            note()

        is_async = inspect.iscoroutinefunction(close)
        return close_later if is_async else lambda self: close(self) or note()

    for part in PARTS:
        monkeypatch.setattr(part, "close", watch(part, part.close))
    with pytest.raises(OSError, match="stuck"):
        async with Runtime(db, agents=[Echo()]) as runtime:
            await runtime.run(Ping())
    assert closed == PARTS


@pytest.mark.contract
async def test_a_trigger_that_cannot_be_handled_raises_to_its_caller_and_is_not_lost(db):
    async with Runtime(db, agents=[Echo()], limits=CRAMPED) as runtime:
        for _ in range(2):
            with pytest.raises(StorageError, match=r"event first is stored, but .*event_bytes"):
                await runtime.run(Ping(), id="first")
    async with Runtime(db, agents=[Echo()]) as runtime:
        await runtime.idle()
        assert [run.output for run in await runtime.runs()] == ["pong"]


@pytest.mark.contract
async def test_with_no_caller_it_is_raised_once_by_idle_or_on_closing(db):
    with pytest.raises(StorageError, match="event second"):
        async with Runtime(db, agents=[Echo()], limits=CRAMPED) as runtime:
            await runtime.publish(Ping(), id="first")
            with pytest.raises(StorageError, match="event first"):
                await runtime.idle()
            await runtime.idle()
            await runtime.publish(Ping(), id="second")


async def test_a_background_failure_that_comes_back_is_logged_again(db, tmp_path, caplog):
    (config := tmp_path / "ampere.toml").write_text("")
    async with Runtime(db, config=config):
        for times in (1, 2):
            config.write_text("colour = 1")
            await until(lambda: caplog.text.count("colour") == times)  # noqa: B023
    assert len(caplog.records) == 2


@pytest.mark.slow
async def test_a_projection_that_breaks_again_is_logged_again(db, caplog):
    class Fragile(Projection):
        metadata = sa.MetaData()
        table = sa.Table("fragile", metadata, sa.Column("id", sa.Integer))
        handles = (Ping,)
        is_broken, applied = False, 0

        def apply(self, db, record):
            assert not self.is_broken
            self.applied += 1

    async with Runtime(db, agents=[Echo()], projections=[fragile := Fragile()]) as runtime:
        for times in (1, 2):
            fragile.is_broken = True
            await runtime.run(Ping())
            await until(lambda: len(caplog.records) == times)  # noqa: B023
            fragile.is_broken = False
            await runtime.run(Ping())
            await until(lambda: fragile.applied == 2 * times)  # noqa: B023
    assert ["Fragile fails" in record.getMessage() for record in caplog.records] == [True, True]
