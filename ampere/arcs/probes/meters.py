"""What a probe measures: the scores of `ampere.evals`, and whether the team reported success."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from ampere.arcs.definition.role import Names
from ampere.arcs.events import Report
from ampere.evals.scores import BUILT_IN, Answer, Scorers, scorer
from ampere.projections.trace import Trace

_METERS: Scorers = {
    "success": (bool, lambda wanted, answer: answer.output.success is wanted),
    "contains": (Annotated[Names, Field(min_length=1)], BUILT_IN["contains"][1]),
    **{name: BUILT_IN[name] for name in ("max_calls", "max_tokens", "max_dollars")},
}


def meter(name: str, given: Any) -> Callable[[Report, Trace], float]:
    score = scorer(name, given, _METERS, "meter")
    return lambda report, trace: score(Answer(report, report.result, trace))
