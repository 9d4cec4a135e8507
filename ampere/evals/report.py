"""A variant beside its baseline, case by case and in sum."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from ampere.evals.scores import LOWER_IS_BETTER

_LEAST_PAIRS = 3


@dataclass(frozen=True)
class Result:
    """One case. It has no `scores` unless it `was_tried`, and an `error` if a scorer raised.

    `not_run` has the tool calls that were held back, and the questions that nobody answered.
    """

    id: str
    input: str
    status: str
    was_tried: bool
    output: Any = None
    scores: dict[str, float] = field(default_factory=dict)
    baseline: dict[str, float] = field(default_factory=dict)
    change: Literal["better", "worse", "mixed", "same"] | None = None
    not_run: list[str] = field(default_factory=list)
    reason: str | None = None
    error: str | None = None
    run: str | None = None  # in the scratch log
    is_recorded: bool = False  # then its id is that of the recorded run


@dataclass(frozen=True)
class Score:
    """Means over the `cases` that have it on both sides. `interval` is the difference's, at 95%."""

    mean: float
    cases: int
    baseline: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Literal["better", "worse", "within noise", "no change"] | None = None
    counts: bool = True  # towards `Evaluation.passed`


@dataclass(frozen=True)
class Evaluation:
    """True if it `passed`: every case was tried, no scorer raised, and no score got worse.

    `dollars` is what it spent, on judges too, leaving out the `unpriced` calls.
    """

    name: str
    time: str
    agents: list[str]
    model: str | None
    scores: dict[str, Score]
    cases: list[Result] = field(repr=False)
    dollars: float
    faults: list[str]
    passed: bool
    unpriced: int = 0

    def __bool__(self) -> bool:
        return self.passed


def change_in(
    scores: Mapping[str, float], baseline: Mapping[str, float], counted: Collection[str]
) -> Any:
    moves = {
        _gain(name, scores[name] - baseline[name]) > 0
        for name in scores.keys() & baseline.keys() & set(counted)
        if not math.isclose(scores[name], baseline[name])
    }
    names = {(): "same", (True,): "better", (False,): "worse"}
    return names.get(tuple(moves), "mixed") if baseline else None


def _gain(name: str, difference: float) -> float:
    return -difference if name in LOWER_IS_BETTER else difference


def summed(name: str, results: Sequence[Result], *, counts: bool) -> Score | None:
    scored = [it for it in results if name in it.scores]
    pairs = [(it.scores[name], it.baseline[name]) for it in scored if name in it.baseline]
    if not pairs:
        values = [it.scores[name] for it in scored]
        return Score(fmean(values), len(values), counts=counts) if values else None
    differences = [0 if math.isclose(ours, theirs) else ours - theirs for ours, theirs in pairs]
    interval, verdict = _interval(differences), "within noise" if any(differences) else "no change"
    if interval and interval[0] * interval[1] > 0:
        verdict = "better" if _gain(name, interval[0]) > 0 else "worse"
    ours, theirs = map(fmean, zip(*pairs, strict=True))
    return Score(ours, len(pairs), theirs, interval, verdict, counts)  # type: ignore[arg-type]


def _interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's, for paired samples."""
    if len(differences) < _LEAST_PAIRS:
        return None
    if math.isclose(min(differences), max(differences)):
        return differences[0], differences[0]
    from scipy import stats  # slow to import

    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return float(low), float(high)


def faults_in(
    scores: Mapping[str, Score], results: Sequence[Result], minimum: float | None
) -> list[str]:
    counted = {name: score for name, score in scores.items() if score.counts}
    faults = [f"{name} got worse" for name, score in counted.items() if score.verdict == "worse"]
    faults += [
        f"{name} is below {minimum:g}"
        for name, score in counted.items()
        if minimum is not None and name not in LOWER_IS_BETTER and score.mean < minimum
    ]
    if (done := counted.get("completed")) and done.mean == 0 != done.baseline and not faults:
        faults.append(f"no run completed: {next(it.reason for it in results if it.was_tried)}")
    if untried := [it for it in results if not it.was_tried]:
        faults.append(f"{len(untried)} of {len(results)} cases were not tried: {untried[0].reason}")
    if broken := [it for it in results if it.error]:
        faults.append(
            f"{len(broken)} of {len(results)} cases could not be scored: {broken[0].error}"
        )
    return faults
