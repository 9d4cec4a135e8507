"""Two agents and a person, with no model at all.

ampere run examples/onboarding.py Hired '{"name": "Ada"}'
"""

from ampere import Agent, Context, Event, Observation, Plan
from ampere.surfaces import Choice


class Hired(Event):
    name: str


class LaptopChosen(Event):
    name: str
    laptop: str


class Greeter(Agent[Hired, LaptopChosen]):
    def key(self, trigger: Hired) -> str:
        return trigger.name

    async def plan(self, ctx: Context[Hired], observation: Observation) -> Plan[LaptopChosen]:
        question = Choice(f"Which laptop for {ctx.trigger.name}?", ["light", "powerful"])
        answer = await ctx.ask_person(question, timeout=3 * 24 * 3600)
        return Plan(LaptopChosen(name=ctx.trigger.name, laptop=answer.value or "light"))


class Buyer(Agent[LaptopChosen, str]):
    async def plan(self, ctx: Context[LaptopChosen], observation: Observation) -> Plan[str]:
        return Plan(f"Ordered a {ctx.trigger.laptop} laptop for {ctx.trigger.name}.")
