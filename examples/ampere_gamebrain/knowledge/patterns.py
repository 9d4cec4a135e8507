"""What a side's past decisions show: which choices it grew after, and what its rivals did.

These are counts, and prove no cause.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, linear_regression

from ampere_gamebrain.contract import WorldView, canonical
from ampere_gamebrain.knowledge.facts import Fact, Held, Kind, fact_id

_HORIZON = 10  # turns
_FEWEST_TRIALS = 5
_MOST_GAMES_NAMED = 20
_MOST_DEEDS = 8
_DEED = "deed:"


@dataclass(frozen=True)
class Past:
    """A decision, with the action that the engine then played, if that is known."""

    game: str
    view: WorldView
    played: str | None


def learn(decisions: Sequence[Past], known: Mapping[str, Fact]) -> list[Fact]:
    """The facts that these decisions add to, with the evidence of the `known` ones counted in."""
    learned: dict[str, Fact] = {}
    for game, played in _games(decisions):
        for fact in (*_tactics(game, played), *_opponents(game, played)):
            learned[fact.id] = _merged(fact, learned.get(fact.id) or known.get(fact.id))
    return list(learned.values())


def _games(decisions: Sequence[Past]) -> Iterator[tuple[str, list[Past]]]:
    """A game ends where the brain was restarted, or the turn goes back."""
    start = 0
    for end, (this, then) in enumerate(zip(decisions, [*decisions[1:], None], strict=False), 1):
        if then is None or then.game != this.game or then.view.turn < this.view.turn:
            yield this.game, list(decisions[start:end])
            start = end


def _score(view: WorldView, faction: str) -> float | None:
    score = (view.scores or {}).get(faction)
    return score if isinstance(score, int | float) and abs(score) < 1e18 else None


def _tactics(game: str, decisions: Sequence[Past]) -> Iterator[Fact]:
    sizes = {
        it.view.turn: it.view.metrics["pop_total"]
        for it in decisions
        if it.view.metrics and "pop_total" in it.view.metrics
    }
    turns = sorted(sizes)
    gains = {
        turn: (sizes[turns[at]] - sizes[turn]) * _HORIZON / (turns[at] - turn)
        for turn in turns
        if (at := bisect_left(turns, turn + _HORIZON)) < len(turns)
    }
    chosen: dict[tuple[str, str], list[int]] = {}
    for it in decisions:
        labels = {action.id: action.action for action in it.view.action_space}
        if it.played in labels and it.view.surface_id and it.view.turn in gains:
            chosen.setdefault((it.view.surface_id, labels[it.played]), []).append(it.view.turn)
    surprises = _off_trend(gains)
    for (surface, label), when in chosen.items():
        evidence = {
            "times": len(when),
            "gain": sum(gains[turn] for turn in when),
            "usual": len(when) * fmean(gains.values()),
            # One figure for each game, since the decisions of a game are not independent.
            "trials": 1,
            "edge": (edge := fmean(surprises[turn] for turn in when)),
            "edge_squared": edge**2,
        }
        name = fact_id("tactic", surface, label)
        yield _fact(name, "tactic", label, game, decisions[0].view, when, evidence, surface)


def _off_trend(gains: Mapping[int, float]) -> dict[int, float]:
    """Growth quickens as a game goes on, which would flatter whatever is played late."""
    if len(gains) < 2:
        return dict.fromkeys(gains, 0)
    slope, intercept = linear_regression([*gains], [*gains.values()])
    return {turn: gain - slope * turn - intercept for turn, gain in gains.items()}


def edge_of(tactic: Fact) -> tuple[float, float] | None:
    """How far growth after it was above the trend, as a mean over games and its standard error."""
    trials = tactic.evidence.get("trials", 0)
    if trials < _FEWEST_TRIALS:
        return None
    mean = tactic.evidence["edge"] / trials
    variance = max(0, tactic.evidence["edge_squared"] - trials * mean**2) / (trials - 1)
    return mean, sqrt(variance / trials)


def _opponents(game: str, decisions: Sequence[Past]) -> Iterator[Fact]:
    seen: dict[str, list[int]] = {}
    ahead: dict[str, bool] = {}
    deeds: dict[str, dict[tuple[int, bytes], str]] = {}  # a turn's views repeat its deltas
    for view in (it.view for it in decisions):
        for rival in set(view.contacts or ()) - {view.faction}:
            seen.setdefault(rival, []).append(view.turn)
            ours, theirs = _score(view, view.faction), _score(view, rival)
            if ours is not None and theirs is not None:
                ahead[rival] = theirs > ours
            for delta in view.deltas or ():
                deed = delta.get("type") or delta.get("kind")
                if rival in (delta.get("parties") or ()) and isinstance(deed, str):
                    deeds.setdefault(rival, {})[view.turn, canonical(delta)] = deed[:60]
    for rival, when in sorted(seen.items()):
        evidence = Counter(_DEED + deed for deed in deeds.get(rival, {}).values())
        evidence.update(scored=int(rival in ahead), ahead=int(ahead.get(rival, False)))
        name = fact_id("opponent", rival)
        yield _fact(name, "opponent", rival, game, decisions[0].view, when, evidence)


def _fact(
    name: str,
    kind: Kind,
    label: str,
    game: str,
    view: WorldView,
    turns: Sequence[int],
    evidence: Mapping[str, float],
    surface: str | None = None,
) -> Fact:
    return Fact(
        id=name,
        kind=kind,
        engine=view.engine,
        tier="learned",
        source="its own games",
        owner=view.faction,
        text=name,
        label=label,
        surface=surface,
        held=Held(from_turn=min(turns), until_turn=max(turns), games=(game,)),
        evidence={**evidence, "games": 1},
    )


def _merged(new: Fact, old: Fact | None) -> Fact:
    facts = [old, new] if old else [new]
    names = dict.fromkeys(name for fact in facts for name in fact.evidence)
    evidence = {name: sum(fact.evidence.get(name, 0) for fact in facts) for name in names}
    held = Held(
        from_turn=min(fact.held.from_turn or 0 for fact in facts),
        until_turn=max(fact.held.until_turn or 0 for fact in facts),
        games=tuple(game for fact in facts for game in fact.held.games)[-_MOST_GAMES_NAMED:],
    )
    games = f"{evidence['games']:g} game{'s' * (evidence['games'] > 1)}"
    when = f"in {games}, on turns {held.from_turn} to {held.until_turn}"
    word = _tactic if new.kind == "tactic" else _opponent
    text = f"{(new.label or '')[:200]}: {word(evidence, when)}."
    return new.model_copy(update={"evidence": evidence, "held": held, "text": text})


def _tactic(evidence: Mapping[str, float], when: str) -> str:
    times = evidence["times"]
    gain, usual = evidence["gain"] / times, evidence["usual"] / times
    return (
        f"played {times:g} time{'s' * (times > 1)} {when}; population then changed by "
        f"{gain:+.1f} in {_HORIZON} turns, against a usual {usual:+.1f}"
    )


def _opponent(evidence: Mapping[str, float], when: str) -> str:
    deeds = sorted((-times, name) for name, times in evidence.items() if name.startswith(_DEED))
    told = [f"{name.removeprefix(_DEED)} x{-times:g}" for times, name in deeds[:_MOST_DEEDS]]
    lead = f"last seen ahead of us in {evidence['ahead']:g} of {evidence['scored']:g}"
    return "; ".join([f"met {when}", *[lead] * bool(evidence["scored"]), *told])
