"""Puts the brain's advice in the inbox, for a person to accept or change."""

from ampere import Context
from ampere.surfaces import Choice, Option
from ampere_gamebrain.contract import Orders, orders_for
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.deciding.judging import Judge, NoAnswer, Ruling


async def consult(ctx: Context, ruling: Ruling, judge: Judge) -> None:
    advice, advisories = ruling.orders, len(ruling.view.advisories or ())
    advised = advice.choices[0]

    async def person(view: Briefing) -> Orders:
        title = f"{view.faction}, turn {view.turn}: {view.surface_id or view.scope}"
        options = [
            Option(name, view.offered[name].action + " (advised)" * (name == advised.action_id))
            for name in dict.fromkeys([advised.action_id, *view.offered])
        ]
        details = "\n".join(filter(None, [advised.reason, *(view.advisories or ())[advisories:]]))
        due = ctx.trigger.due
        answer = await ctx.ask_person(
            Choice(title + f" at {view.base}" * bool(view.base), options, details),
            timeout=due and max(0, (due - await ctx.now()).total_seconds()),
        )
        if answer.status != "answered":
            late = answer.status == "timed_out"
            raise NoAnswer("nobody accepted the advice in time" if late else "a person declined")
        if answer.value == advised.action_id:
            return advice
        return orders_for(answer.value, answer.text or "A person chose it.")

    await judge.hear(ruling, person)
    if ruling.tier == "llm" and ruling.orders.choices != advice.choices:
        ruling.tier = "person"
