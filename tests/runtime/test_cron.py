"""Timers that follow a cron expression."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ampere import Plan, Runtime, UsageError
from ampere.testing import ManualClock
from tests.support.shop import RefundRequested, Said, planning

OSLO = ZoneInfo("Europe/Oslo")
TICK = Said(text="tick")


async def ticks(runtime):
    await runtime.idle()
    return [f"{r.time.astimezone(OSLO):%d %H:%M%z}"[:-2] async for r in runtime.events(Said)]


@pytest.mark.parametrize(
    ("start", "cron", "hours", "expected"),
    [
        ("2030-03-30T00", "0 9 * * *", 48, ["30 09:00+01", "31 09:00+02"]),
        ("2030-03-30T00", "30 2 * * *", 48, ["30 02:30+01", "31 03:00+02"]),  # it is skipped
        ("2030-10-26T00", "30 2 * * *", 48, ["26 02:30+02", "27 02:30+02"]),  # it repeats
        ("2030-10-26T23", "0 * * * *", 3, ["27 02:00+02", "27 02:00+01", "27 03:00+01"]),
        ("2030-10-27T01", "30 2 * * *", 25, ["28 02:30+01"]),  # set in the hour that repeats
    ],
)
async def test_it_keeps_local_time_across_daylight_saving(start, cron, hours, expected):
    clock = ManualClock(datetime.fromisoformat(start).replace(tzinfo=UTC))
    async with Runtime(":memory:", agents=[planning(None)], clock=clock) as runtime:
        await runtime.schedule(TICK, cron=cron, timezone="Europe/Oslo")
        for _ in range(2 * hours):
            clock.advance(1800)
            await runtime.idle()
        assert await ticks(runtime) == expected


@pytest.mark.contract
async def test_times_that_were_missed_fire_once_though_the_app_sets_it_at_every_start(db):
    clock = ManualClock()  # a Tuesday
    for days in 0, 21, 0, 6.5:
        clock.advance(timedelta(days=days))
        async with Runtime(db, agents=[planning(None)], clock=clock) as runtime:
            await runtime.schedule(TICK, cron="0 9 * * MON", name="weekly")
            fired = await ticks(runtime)
    assert fired == ["22 01:00+01", "28 13:00+01"]


async def test_a_run_sets_one():
    async def plan(self, ctx, observation):
        later = RefundRequested(order="A17")
        return Plan(await ctx.schedule(later, cron="0 9 * * *", timezone="Asia/Tokyo"))

    agent, clock = type("Setter", (type(planning(None)),), {"plan": plan})(), ManualClock()
    async with Runtime(":memory:", agents=[agent], clock=clock) as runtime:
        await runtime.replay((await runtime.run(TICK)).id)
        clock.advance(timedelta(days=1))
        await runtime.idle()
        assert len([record async for record in runtime.events(RefundRequested)]) == 1


@pytest.mark.parametrize(
    ("when", "error"),
    [
        ({"cron": "0 25 * * *"}, "not a cron expression: bad hour"),
        ({"cron": "0 0 30 2 *"}, "not a cron expression"),
        ({"cron": "* * * * *", "timezone": "Oslo"}, "not a time zone"),
        ({"cron": "* * * * *", "timezone": "../x"}, "not a time zone"),
        ({"cron": "* * * * *", "every": 5}, "`cron` alone"),
        ({"every": 5, "timezone": "UTC"}, "only for `cron`"),
    ],
)
async def test_a_wrong_one_is_refused(when, error):
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match=error):
            await runtime.schedule(TICK, **when)
