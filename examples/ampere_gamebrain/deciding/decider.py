"""The agent. Each decision is one of its runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ampere import (
    Agent,
    AmpereError,
    Context,
    Lesson,
    Observation,
    Outcome,
    Perception,
    Plan,
    Recollection,
)
from ampere_gamebrain.contract import Orders, WorldView, orders_for
from ampere_gamebrain.deciding import attached, copilot, prompting, recalling, scripted
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.deciding.judging import Brain, Judge, NoAnswer, Ruling
from ampere_gamebrain.deciding.recalling import Prepared, Recalled
from ampere_gamebrain.deciding.recording import conclude
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.events import DECIDER, Decided, DecisionWanted, Tier
from ampere_gamebrain.fairness import with_ledger

Ctx = Context[DecisionWanted, BrainServices]


@dataclass(frozen=True, kw_only=True)
class _Seen(Perception):
    view: WorldView


@dataclass(frozen=True, kw_only=True)
class _Known(Recollection):
    recalled: Recalled


@dataclass(frozen=True, kw_only=True)
class _Briefed(Observation):
    view: Briefing
    recalled: Recalled
    prepared: Prepared = field(default_factory=Prepared)


class Decider(Agent[DecisionWanted, Decided]):
    """Answers one world view with legal orders."""

    name = DECIDER
    memory_mode = "shared"
    overlap = "parallel"
    max_concurrent = 1000

    async def perceive(self, ctx: Ctx) -> Perception:
        view = WorldView.model_validate(ctx.trigger.view)
        view.fairness = with_ledger(view.fairness)
        return _Seen(
            f"{view.faction}, turn {view.turn}: {view.surface_id or view.scope}", view=view
        )

    async def recall(self, ctx: Ctx, perception: Perception) -> Recollection:
        assert isinstance(perception, _Seen)

        async def knowledge() -> Recalled:
            return await recalling.recall(ctx.deps, perception.view)

        return _Known(recalled=Recalled.model_validate(await ctx.read(knowledge)))

    async def observe(
        self, ctx: Ctx, perception: Perception, recollection: Recollection
    ) -> Observation:
        assert isinstance(perception, _Seen) and isinstance(recollection, _Known)
        recalled = recollection.recalled
        view = recalling.brief(perception.view, recalled)
        prepared = recalling.prepared(view, recalled.ahead) if ctx.trigger.is_on else Prepared()
        if failed := [*prepared.missed.values(), *prepared.retired.values()]:
            view = view.advised(failed)
        return _Briefed(perception, view=view, recalled=recalled, prepared=prepared)

    async def plan(self, ctx: Ctx, observation: Observation) -> Plan[Decided]:
        assert isinstance(observation, _Briefed)
        wanted, prepared, ruling = ctx.trigger, observation.prepared, Ruling(observation.view)
        judge = Judge(wanted.guard, wanted.repairs, ctx.now)
        policy = observation.recalled.ahead.policy
        if not wanted.is_on:
            ruling.settle(Orders(notes="This surface is left to the engine."), "deterministic")
        elif entry := prepared.entry:
            tier: Tier = "plan" if prepared.is_planned else "queued"
            ruling.settle(orders_for(entry.action_id, entry.reason), tier)
        else:
            brain = _brain(ctx, with_policy=wanted.turn_policy and not policy)
            is_covered = bool(policy and policy.covers(ruling.view))
            if policy and is_covered:
                brain = partial(scripted.under_policy, policy, wanted.guard)
            await judge.hear(ruling, brain)
            if wanted.copilot and ruling.tier == "llm":
                await copilot.consult(ctx, ruling, judge)
            if is_covered and ruling.tier == "llm":
                ruling.tier = "policy"
        return Plan(conclude(wanted, ruling, observation.recalled, prepared))

    async def learn(self, ctx: Ctx, outcome: Outcome[Decided]) -> Sequence[Lesson]:
        """One decision teaches nothing. The Archivist learns from whole games."""
        return []


def _brain(ctx: Ctx, *, with_policy: bool) -> Brain:
    if ctx.trigger.brain == "scripted":
        return partial(scripted.answer, ctx.trigger.guard)
    if ctx.trigger.brain == "model":
        return partial(_in_time, ctx, partial(_ask_model, with_policy=with_policy))
    is_old = ctx.trigger.number is None
    return partial(_in_time, ctx, attached.ask_as_first_released if is_old else attached.ask)


async def _in_time(
    ctx: Ctx, ask: Callable[[Ctx, Briefing], Awaitable[Orders]], view: Briefing
) -> Orders:
    due, arrived = ctx.trigger.due, ctx.trigger.arrived
    try:
        async with asyncio.timeout((due - await ctx.now()).total_seconds() if due else None):
            return await ask(ctx, view)
    except TimeoutError:
        allowed = f"in {(due - arrived).total_seconds() * 1000:.0f} ms" if due else "in time"
        raise NoAnswer(f"the {ctx.trigger.brain} gave no answer {allowed}") from None
    except AmpereError as error:
        raise NoAnswer(str(error)) from None


async def _ask_model(ctx: Ctx, view: Briefing, *, with_policy: bool) -> Orders:
    effort = ctx.trigger.effort
    orders = await ctx.ask(
        prompting.prompt(view),
        prompting.answer_type(view, with_policy=with_policy),
        instructions=prompting.INSTRUCTIONS + prompting.ABOUT_POLICY * with_policy,
        settings={"reasoning_effort": effort} if effort else None,
    )
    return orders if with_policy else orders.model_copy(update={"policy": None})
