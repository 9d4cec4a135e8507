"""The supervisor's judgement, as a pure function of its standing and the latest scores."""

from dataclasses import replace
from random import Random
from typing import Any

from ampere_amplifier.conditions import Standing
from ampere_amplifier.leads import LEADS, Leads
from ampere_amplifier.scoring import Scores

GAIN, LOSS = 0.05, 0.20
LEAST_TRUST, MOST_TRUST = 0.05, 0.95
DECLINES_TO_ROLL_BACK = 3

_POOR = 0.35
_COOLEST = 0.5
_SLOWEST = 4  # times the interval that was asked for
_TARGETS = {"novelty": 0.85, "specificity": 0.6, "coherence": 0.8, "engagement": 0.7}
_DULL = 0.4
_CONCRETE_STYLES = ("scientific", "creative")
_LIVELY_STYLES = ("philosophical", "playful", "investigative", "analytical")


def review(
    before: Standing, scores: Scores, random: Random, leads: Leads = LEADS
) -> tuple[Standing, str]:
    """The new standing, and why its conditions differ, if they do."""
    standing = _judge_last_change(before, scores.overall)
    if standing.declines >= DECLINES_TO_ROLL_BACK:
        rolled_back = replace(standing, conditions=standing.safe, declines=0, changed=("rollback",))
        return rolled_back, f"quality fell {DECLINES_TO_ROLL_BACK} times in a row"
    changes, reasons = _remedies(standing, scores, random, leads)
    return _changed(standing, changes), "; ".join(reasons)


def directed(before: Standing, quality: float, changes: dict[str, Any]) -> Standing:
    """As `review`, where something else has chosen the changes."""
    standing = _judge_last_change(before, quality)
    now = vars(standing.conditions)
    return _changed(standing, {name: it for name, it in changes.items() if it != now[name]})


def _changed(standing: Standing, changes: dict[str, Any]) -> Standing:
    conditions = replace(standing.conditions, **changes)
    return replace(standing, conditions=conditions, changed=tuple(changes) or standing.changed)


def _judge_last_change(before: Standing, quality: float) -> Standing:
    trust, declines = before.trust, before.declines
    if before.changed and before.quality is not None:
        trust += GAIN * (quality > before.quality) - LOSS * (quality < before.quality)
        declines = declines + 1 if quality < before.quality else 0
    trust = round(min(MOST_TRUST, max(LEAST_TRUST, trust)), 2)
    safe = before.safe if declines else before.conditions
    return replace(before, trust=trust, declines=declines, quality=quality, safe=safe)


def _remedies(
    standing: Standing, scores: Scores, random: Random, leads: Leads
) -> tuple[dict[str, Any], list[str]]:
    """The weakest scores get one each. With more trust, more are treated, and by larger steps."""
    now, most = standing.conditions, 1 + (standing.trust >= 0.4) + (standing.trust >= 0.75)
    short = {name: target - getattr(scores, name) for name, target in _TARGETS.items()}
    changes: dict[str, Any] = {}
    reasons: list[str] = []
    for name in sorted(short, key=lambda name: -short[name]):
        lever, value = _remedy(name, standing, scores, random, leads)
        has_just_failed = standing.declines > 0 and standing.changed == (lever,)
        is_new = lever not in changes and value != getattr(now, lever)
        if short[name] > 0 and is_new and not has_just_failed and len(changes) < most:
            changes[lever] = value
            reasons.append(f"{name} is {getattr(scores, name):.2f}")
    if "context" in changes and now.temperature > (warmest := _warmest(standing, leads)):
        changes.setdefault("temperature", warmest)
    if (interval := _pace(standing, scores.overall)) != now.interval:
        changes["interval"] = interval
        reasons.append(f"quality is {scores.overall:.2f}")
    return changes, reasons


def _warmest(standing: Standing, leads: Leads) -> float:
    asked = standing.asked.temperature
    return round(asked - leads.cooler, 2) if leads.cooler and asked > _COOLEST else asked


def _remedy(
    weakness: str, standing: Standing, scores: Scores, random: Random, leads: Leads
) -> tuple[str, Any]:
    now, step = standing.conditions, 0.05 + 0.2 * standing.trust
    if weakness == "coherence":
        return "temperature", round(max(min(_COOLEST, now.temperature), now.temperature - step), 2)
    if weakness == "novelty" and now.temperature < (warmest := _warmest(standing, leads)):
        return "temperature", round(min(warmest, now.temperature + step), 2)
    if weakness == "specificity" or (weakness == "engagement" and scores.engagement < _DULL):
        styles = _CONCRETE_STYLES if weakness == "specificity" else _LIVELY_STYLES
        return "prompt", random.choice([style for style in styles if style != now.prompt])
    return "context", leads.new(now, round(12 + 12 * standing.trust), random)


def _pace(standing: Standing, quality: float) -> float:
    """Poor thoughts are not worth their cost, so they come more slowly until they mend."""
    asked, now = standing.asked.interval, standing.conditions.interval
    return (
        asked if quality >= _POOR else round(min(_SLOWEST * asked, now * (1 + standing.trust)), 3)
    )
