"""Workers on one PostgreSQL log: real processes, really killed and frozen."""

import asyncio
import signal
from contextlib import ExitStack

import psycopg
import pytest

from ampere import Run, Runtime, Text, Thinking, UsageError
from ampere.config import Budget
from ampere.events import RunEnded
from ampere.runtime.fleet.jobs import Jobs
from ampere.testing import ScriptedModel
from tests.support.fleet_app import Chatted, Doer, Job, Talker, limits
from tests.support.postgres import PASSWORD, Cluster
from tests.support.shop import (
    A17,
    MAY_REFUND,
    REFUND,
    YES,
    Clerk,
    Echo,
    Said,
    assert_every_call_ends_once,
    planning,
    start,
    until,
)


class Fleet:
    def __init__(self, url, folder, stack):
        self.url, self._folder, self._stack = url, folder, stack

    def hire(self, count, *options):
        env = {"AMPERE_DB": self.url}
        hired = [
            start("worker", "tests.support.fleet_app", *options, cwd=self._folder, env=env)
            for _ in range(count)
        ]
        for worker in hired:
            self._stack.enter_context(worker)
            self._stack.callback(worker.kill)
        for worker in hired:
            assert (said := worker.stdout.readline()).startswith("Working on"), worker.stderr.read()
            assert PASSWORD not in said
        return hired

    def front(self):
        return Runtime(self.url, agents=[Doer(), Talker()], execute=False, limits=limits)

    def effects(self):
        file = self._folder / "effects.txt"
        return [line.split()[0] for line in file.read_text().splitlines()] if file.exists() else []


@pytest.fixture
def fleet(url, tmp_path):
    with ExitStack() as stack:
        yield Fleet(url, tmp_path, stack)


@pytest.mark.slow
async def test_workers_share_the_runs_and_each_key_keeps_its_order(fleet):
    workers = fleet.hire(2)
    async with fleet.front() as front:
        with front.subscribe(RunEnded) as ended:
            for turn in range(6):
                for customer in "abcde":
                    await front.publish(
                        Job(name=f"{customer}{turn}", customer=customer, seconds=0.1)
                    )
            for _ in range(30):
                await anext(ended)
        assert {run.output for run in await front.runs()} == {str(w.pid) for w in workers}
    for customer in "abcde":
        theirs = [effect for effect in fleet.effects() if f":{customer}" in effect]
        assert theirs == [f"{edge}:{customer}{n}" for n in range(6) for edge in ("begin", "end")]


@pytest.mark.slow
async def test_a_dead_workers_run_is_taken_up_and_an_unsafe_step_is_not_repeated(fleet):
    fleet.hire(3)
    async with fleet.front() as front:
        assert (await front.run(Job(name="safe", then="SIGKILL"))).status == "completed"
        unsafe = await front.run(Job(name="unsafe", then="SIGKILL", idempotent=False))
        assert "Outcome unknown" in unsafe.reason
        await front.answer(unsafe.questions[0].id, "supply", "null")
        assert (await front.wait(unsafe.id)).status == "completed"
    assert fleet.effects() == ["begin:safe", "begin:safe", "end:safe", "begin:unsafe"]


@pytest.mark.slow
async def test_a_frozen_worker_that_wakes_late_writes_nothing_and_works_on(fleet):
    workers = {str(worker.pid): worker for worker in fleet.hire(2)}
    async with fleet.front() as front:
        run = await front.run(Job(name="x", then="SIGSTOP"))
        history = [record.id async for record in front.events(run=run.id)]
        workers.pop(run.output).kill()
        ((pid, frozen),) = workers.items()
        frozen.send_signal(signal.SIGCONT)
        assert (await front.run(Job(name="y"))).output == pid
        assert [record.id async for record in front.events(run=run.id)] == history
        await assert_every_call_ends_once(front, run.id)


@pytest.mark.slow
async def test_a_step_longer_than_the_takeover_time_is_made_once_and_sigterm_lets_it_end(fleet):
    workers = fleet.hire(2)
    async with fleet.front() as front:
        run = await front.run(Job(name="x", then="SIGTERM", seconds=1.5 * limits.takeover_seconds))
        assert (await front.trace(run.id)).resumes == 0
        (drained,) = (worker for worker in workers if str(worker.pid) == run.output)
        assert await asyncio.to_thread(drained.wait, 60) == 0
    assert fleet.effects() == ["begin:x", "end:x"]


@pytest.mark.slow
async def test_answers_timers_and_cancellations_reach_whichever_worker_has_the_agent(fleet):
    fleet.hire(1, "--agent", "Talker")
    async with fleet.front() as front:
        asking = asyncio.create_task(front.run(Job(name="asked", ask=True)))
        assert (await front.run(Chatted())).status == "completed"
        assert not await front.runs(agent="Doer")
        fleet.hire(2, "--agent", "Doer")
        await front.answer((run := await asking).questions[0].id, True)
        await front.wait(run.id)
        await front.schedule(Job(name="timed", seconds=600), after=0.1)
        await until(lambda: "begin:timed" in fleet.effects())
        (running,) = await front.runs(status="running")
        assert (await front.cancel(running.id)).status == "cancelled"
    assert fleet.effects() == ["begin:asked", "end:asked", "begin:timed"]


@pytest.mark.contract
async def test_a_worker_for_some_agents_can_ask_the_others_and_keeps_their_budgets(db):
    model = ScriptedModel(["ok"])

    async def asks_twice(ctx):
        return [await ctx.ask_agent(Chatted()) for _ in range(2)]

    def worker(name):
        boss = planning(asks_twice, budgets=[Budget(calls=1, per="run")])
        return Runtime(db, agents=[boss, Talker()], model=model, execute=[name])

    async with worker("Planner") as first, worker("Talker"):
        assert "over budget" in (await first.run(Said(text="go"))).reason
    assert len(model.requests) == 1
    with pytest.raises(UsageError, match="no agent Nobody to execute; there are Planner, Talker"):
        worker("Nobody")


@pytest.mark.slow
async def test_a_reply_is_streamed_live_from_another_process(fleet):
    fleet.hire(1)
    async with fleet.front() as front:
        items = [item async for item in front.stream(Chatted())]
    pieces = [item.text for item in items if isinstance(item, Text)]
    assert len(pieces) > 1 and "".join(pieces) == items[-1].output and isinstance(items[-1], Run)
    thoughts = [item.text for item in items if isinstance(item, Thinking)]
    assert len(thoughts) > 1 and "".join(thoughts) == "Hm. " * 200


@pytest.mark.slow
async def test_a_budget_and_a_revocation_hold_across_workers(url):
    async def once_both_are_at_work(_):
        await until(lambda: all(model.requests for model in models))
        return "ok"

    models = [ScriptedModel(once_both_are_at_work) for _ in range(2)]

    def worker(model):
        budgets = [Budget(calls=25, per="ever")]
        agent = planning(lambda ctx: ctx.ask("?"), budgets=budgets, max_concurrent=3)
        return Runtime(url, agents=[agent], model=model)

    async with worker(models[0]) as first, worker(models[1]):
        await asyncio.gather(*(first.run(Said(text="go")) for _ in range(40)))
    assert all(model.requests for model in models) and sum(len(m.requests) for m in models) == 25

    async def revoked_meanwhile(request):
        await elsewhere.revoke("Clerk", "native_action:refund")
        return [REFUND, YES][request.step - 1]

    clerk, model = Clerk(), ScriptedModel(revoked_meanwhile)
    async with (
        Runtime(url, agents=[clerk], model=model, grants=MAY_REFUND) as one,
        Runtime(url) as elsewhere,
    ):
        trace = await one.trace((await one.run(A17)).id)
    assert (trace.tool_calls[0].status, clerk.done) == ("denied", [])


@pytest.mark.slow
async def test_an_idle_worker_is_told_of_a_job_and_need_not_look(url, monkeypatch):
    monkeypatch.setattr("ampere.runtime.fleet.jobs._POLL_SECONDS", 3600)
    async with Runtime(url, agents=[Echo()]) as runtime, asyncio.timeout(60):
        for text in "abc":
            await asyncio.sleep(0.2)
            assert (await runtime.run(Said(text=text))).output == text


async def test_a_run_whose_job_was_never_made_is_found_in_the_log(url, monkeypatch):
    async def lost(*_):
        pass

    async with Runtime(url, agents=[Echo()], limits=limits) as runtime:
        with monkeypatch.context() as crash:
            crash.setattr(Jobs, "defer", lost)
            await runtime.publish(Said(text="hello"))
            while not (runs := await runtime.runs()):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.1)
        assert (await runtime.wait(runs[0].id)).output == "hello"


async def test_a_queue_that_the_server_refuses_to_serve_is_reported(url, caplog):
    async with Runtime(url, agents=[Echo()], limits=limits):
        with psycopg.connect(url) as db:
            db.execute("ALTER FUNCTION ampere.procrastinate_fetch_job_v2 RENAME TO gone")
        await until(lambda: "cannot use the jobs in" in caplog.text)


@pytest.mark.slow
async def test_runs_go_on_through_a_crash_of_the_server(cluster):
    inside, release = [], asyncio.Event()

    async def pay():
        inside.append(1)
        await release.wait()

    with Cluster() as server:
        agent = planning(lambda ctx: ctx.step(pay))
        async with Runtime(server.new_database(), agents=[agent]) as runtime:
            running = asyncio.gather(*(runtime.run(Said(text="go")) for _ in range(5)))
            await until(lambda: len(inside) == 5)
            await asyncio.to_thread(server.stop)
            release.set()
            await asyncio.sleep(0.5)
            await asyncio.to_thread(server.start)
            assert {run.status for run in await running} == {"completed"}
            assert (await runtime.run(Said(text="again"))).status == "completed"
    assert len(inside) == 6


@pytest.mark.contract
async def test_odd_text_is_kept_searched_and_recalled_alike(db):
    def odd() -> str:
        return "a\0b \ud800"

    agent = planning(lambda ctx: ctx.use("odd"), tools=[odd], key=lambda self, e: "k\0é")
    async with Runtime(db, agents=[agent]) as runtime:
        run = await runtime.run(Said(text="Running cafés\0"))
        assert (await runtime.get(run.id)).key == "k\0é" and run.output == "a\0b \\ud800"
        (memory,) = await runtime.memory.search("the cafe runs")
        assert "\0" in memory.situation and "a\0b" in memory.lesson


@pytest.mark.contract
async def test_a_name_is_locked_by_one_caller_at_a_time(db):
    first, second = Runtime(db), Runtime(db)
    with first.lock("x") as held, second.lock("x") as also, second.lock("y") as other:
        assert (held, also, other) == (True, False, True)
    async with asyncio.timeout(60):
        while True:  # a server notices a moment later that the connection has closed
            with second.lock("x") as held:
                if held:
                    break
