"""The brain that needs no model: doctrine where it applies, and otherwise the engine's choice."""

from ampere_gamebrain.contract import Orders, TurnPolicy, orders_for
from ampere_gamebrain.deciding import guards
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.deciding.judging import NoAnswer
from ampere_gamebrain.knowledge.grounding import Suggestion

_MOST_TRIED = 64


async def under_policy(policy: TurnPolicy, guarded: bool, view: Briefing) -> Orders:
    """The policy's rules go before doctrine's."""
    ids = {action.action: name for name, action in reversed(view.offered.items())}
    rules = [rule for rule in policy.rules if rule.surface_id == view.surface_id]
    first = [
        Suggestion(action_id=ids[label], fact="", why=f"The turn's policy prefers {label}.")
        for label in (label for rule in rules for label in rule.prefer if label in ids)
    ]
    extras = view.ampere.model_copy(update={"suggestions": [*first, *view.ampere.suggestions]})
    return await answer(guarded, view.model_copy(update={"ampere": extras}))


async def answer(guarded: bool, view: Briefing) -> Orders:
    if not view.ampere.suggestions and view.fallback is None:
        raise NoAnswer("no doctrine applies, and the engine's own choice was not offered")
    costs = [it for it in view.tradeoffs or () if it.would_violate]
    wanted = [*(it.action_id for it in view.ampere.suggestions), *view.defaults]
    wanted.sort(key={it.action_id for it in costs}.__contains__)
    allowed = (name for name in wanted[:_MOST_TRIED] if not guards.review(view, [name]).stripped)
    chosen = next(allowed, wanted[0]) if guarded else wanted[0]
    advice = next((it for it in view.ampere.suggestions if it.action_id == chosen), None)
    if advice:
        reason = advice.why
    elif chosen == view.native:
        reason = "No doctrine applies, so the engine's own choice stands."
    else:
        reason = "It is the first option that the guards and directives allow."
    overrode = {it.directive_id for it in costs if it.action_id == chosen}
    return orders_for(
        chosen,
        reason,
        cited=[advice.fact] if advice and advice.fact in view.facts else [],
        followed=sorted({it.directive_id for it in costs} - overrode),
        overrode=sorted(overrode),
    )
