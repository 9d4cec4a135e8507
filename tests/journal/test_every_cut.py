"""Cuts a log at each commit, as a crash would, and resumes from there."""

import asyncio
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from ampere import Agent, Event, Plan, Runtime, tool
from ampere.arcs import Arc, Board, Breakdown, Role
from ampere.bus.storage.log import Log
from ampere.events import ModelReplied, ToolCalled, ToolFinished
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import assert_every_call_ends_once
from tests.support.teams import NO, YES, playing


class Ordered(Event):
    customer: str


class Charged(Event):
    receipts: str


class Packed(Event):
    parcel: str


class Scenario:
    """Three agents, with parallel calls, an approval, a step, an emit, a timer and a shared key."""

    def __init__(self, seed):
        self.effects = effects = []
        self.clock = ManualClock()
        chance = random.Random(seed)

        async def act(ctx):
            await asyncio.sleep(chance.random() / 300)  # shuffles the order of completion
            effects.append(ctx.idempotency_key)
            return "ok"

        class Cashier(Agent[Ordered, Charged]):
            def key(self, trigger):
                return trigger.customer

            @tool
            async def charge(self, ctx) -> str:
                return await act(ctx)

            @tool(idempotent=True)
            async def reserve(self, ctx) -> str:
                return await act(ctx)

        class Packer(Agent[Charged, str]):
            @tool(approval=True)
            async def ship(self, ctx) -> str:
                return await act(ctx)

            async def plan(self, ctx, observation):
                done = await ctx.parallel(
                    ctx.use(self.ship), ctx.step(lambda: act(ctx)), ctx.ask("Label?")
                )
                await ctx.emit(Packed(parcel="now"))
                await ctx.schedule(Packed(parcel="later"), after=0)
                return Plan(" ".join(done))

        class Courier(Agent[Packed, str]):
            async def plan(self, ctx, observation):
                return Plan(ctx.trigger.parcel)

        batches = [
            [ToolCall(chance.choice(["charge", "reserve"])) for _ in range(chance.randint(1, 3))]
            for _ in range(2)
        ]

        def reply(request):
            if request.agent == "Packer":
                return "label"
            results = " ".join(m.text for m in request.messages if m.role == "tool")
            return [*batches, Charged(receipts=results)][request.step - 1]

        self.agents = [Cashier(), Packer(), Courier()]
        self.model = ScriptedModel(reply)

    async def play(self, db):
        async with Runtime(db, agents=self.agents, model=self.model, clock=self.clock) as runtime:
            for order in "12":
                await runtime.publish(Ordered(customer="ann"), id=order)
            await runtime.idle()
            while questions := await runtime.inbox():
                await runtime.answer(
                    questions[0].id, *await self.truthful_answer(runtime, questions[0])
                )
                await runtime.idle()
            runs = await runtime.runs()
            for run in runs:
                await assert_every_call_ends_once(runtime, run.id)
                assert (await runtime.replay(run.id)).whole
            records = [record async for record in runtime.events()]
        return Counter((run.agent, run.status, str(run.output)) for run in runs), records

    async def truthful_answer(self, runtime, question):
        if question.surface.kind == "confirmation":
            return (True,)
        calls = (await runtime.trace(question.run)).calls
        asked = next(
            c.call
            for c in calls
            if c.kind == "question" and c.status == "unfinished" and "unknown" in c.call
        )
        happened = f"{question.run}:{asked.rpartition('.')[0]}" in self.effects
        return ("supply", "ok") if happened else ("retry",)


def key_of(record):
    return f"{record.run}:{record.call}"


@contextmanager
def commits():
    """The position at which each commit ends."""
    boundaries, append = [], Log.append

    def watched(log, records):
        append(log, records)
        boundaries.append(records[-1].position)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Log, "append", watched)
        yield boundaries


def cut_copy(db, cut):
    copy = shutil.copy(db, db.with_stem(str(cut)))
    with closing(sqlite3.connect(copy)) as connection, connection:
        connection.execute("DELETE FROM ampere_events WHERE rowid > ?", (cut,))
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
async def test_resuming_from_any_commit_gives_the_same_results_and_effects(tmp_path, seed):
    whole = Scenario(seed)
    with commits() as boundaries:
        expected, records = await whole.play(tmp_path / "whole.db")
    assert {status for _, status, _ in expected} == {"completed"}
    assert (expected.total(), len(boundaries) > 30) == (8, True)

    chance = random.Random(seed)
    for cut in boundaries:
        db, kept = cut_copy(tmp_path / "whole.db", cut), records[:cut]
        finished = {key_of(r) for r in kept if r.is_a(ToolFinished)}
        begun = {
            key_of(r)
            for r in kept
            if (r.is_a(ToolCalled) and not r.event.held) or r.type == "ampere.ToolDispatched"
        }
        landed = {key for key in sorted(begun - finished) if chance.random() < 0.5}
        repeated = {
            key_of(r) for r in kept if r.is_a(ToolCalled) and r.event.name == "reserve"
        } & landed

        resumed = Scenario(seed)
        resumed.effects += [*finished, *landed]
        results, _ = await resumed.play(db)

        assert results == expected, cut
        assert len(set(resumed.effects)) == len(whole.effects), cut
        assert {key for key, count in Counter(resumed.effects).items() if count > 1} == repeated, (
            cut
        )
        replies = sum(record.is_a(ModelReplied) for record in kept)
        assert replies + len(resumed.model.requests) == len(whole.model.requests), cut


async def play_a_team(db):
    """A fan-out, a blocker that goes to a meeting and then to a person, and a review loop."""
    review = Role("qa", verdict=True, returns_to="code", max_rounds=2)
    arc = Arc("a", [Role("pm"), Role("code", for_each="pm", plugins=["board"]), review])
    stuck = ToolCall("block_ticket", {"id": "T1", "reason": "How?", "kind": "design"})
    minutes = '{"summary": "Unsure.", "settled": false, "actions": [{"title": "Find out"}]}'

    def code(request):
        told = request.messages[0].text
        if "rejected" in told or told.endswith("easy"):
            return "better" if "rejected" in told else "rough"
        return [stuck, minutes, "rough"]

    def unless_meeting(reply):
        return lambda request: reply(request) if request.output.schema else "No idea."

    model = playing(
        pm=unless_meeting(lambda _: Breakdown(summary="two", parts=["easy", "hard"])),
        code=code,
        qa=unless_meeting(lambda request: YES if "better" in request.messages[0].text else NO),
    )
    async with Runtime(db, agents=arc.agents, model=model, grants=arc.grants("board")) as runtime:
        run, board = await runtime.run(arc.goal("Build it"), id="goal"), Board(runtime)
        await runtime.idle()
        for question in await runtime.inbox():
            await runtime.answer(question.id, {"answer": "Plainly."})
        await runtime.idle()
        assert (await runtime.replay(run.id)).whole
        state = [
            (await runtime.get(run.id)).output,
            Counter(r.status for r in await runtime.runs()),
        ]
        for item in (*await board.tickets(), *await board.meetings()):
            state += [item.id, item.status, await board.tasks(item.id)]
            state += [post.text for post in await board.thread(item.id)]
        replied = [record.position async for record in runtime.events(ModelReplied)]
    return state, replied, len(model.requests)


@pytest.mark.slow
async def test_a_team_resumed_from_any_commit_ends_with_the_same_report_and_board(tmp_path):
    with commits() as boundaries:
        expected, replied, _ = await play_a_team(tmp_path / "whole.db")
    assert expected[0].success and "Plainly." in expected and len(boundaries) > 50
    for cut in boundaries:
        state, _, calls = await play_a_team(cut_copy(tmp_path / "whole.db", cut))
        assert state == expected, cut
        assert calls == sum(position > cut for position in replied), cut
