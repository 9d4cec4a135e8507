"""What an evaluation or a probe measures of a run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from ampere.bus.events.messages import Usage
from ampere.errors import UsageError, describe
from ampere.projections.trace import Trace
from ampere.runtime.expected import matches

LOWER_IS_BETTER = ("cost", "steps")


@dataclass(frozen=True)
class Answer:
    """What came of a run, and what was hoped for. `text` is what `contains` looks in."""

    output: Any
    text: str
    trace: Trace
    case: Any = None
    hoped: Mapping[str, Any] = field(default_factory=dict)

    @property
    def usage(self) -> Usage:
        team = self.trace.team
        return sum((share.usage for share in team), Usage()) if team else self.trace.usage

    @property
    def steps(self) -> int:
        return sum(share.calls for share in self.trace.team) or len(self.trace.model_calls)

    @property
    def replies(self) -> int:
        """A call that an outage or a crash ended says nothing of the prompt."""
        return self.steps - sum(call.status != "ok" for call in self.trace.model_calls)


Scorer = Callable[[Answer], Any]  # it gives `None` where it does not apply, and may be async
Scorers = Mapping[str, tuple[Any, Callable[[Any, Answer], float | None]]]


def _equals(_: bool, answer: Answer) -> float | None:
    expected = answer.hoped.get("expected")
    if isinstance(expected, ValueError):
        raise expected
    return None if expected is None else matches(answer.trace.output, expected)


def _contains(given: Sequence[str] | bool, answer: Answer) -> float | None:
    phrases = answer.hoped.get("contains", ()) if isinstance(given, bool) else given
    found = sum(phrase.casefold() in answer.text.casefold() for phrase in phrases)
    return found / len(phrases) if phrases else None


def _tools(given: Sequence[str] | bool, answer: Answer) -> float | None:
    wanted = answer.hoped.get("tools", ()) if isinstance(given, bool) else given
    used = {call.name for call in answer.trace.tool_calls}
    return len(used.intersection(wanted)) / len(set(wanted)) if wanted else None


def _max_tokens(most: int, answer: Answer) -> float:
    return answer.usage.input_tokens + answer.usage.output_tokens <= most


def _max_dollars(most: float, answer: Answer) -> float:
    return (cost := answer.usage.cost) is not None and cost <= most


_Texts = Annotated[list[str], Field(min_length=1)]

BUILT_IN: Scorers = {
    "completed": (bool, lambda _, answer: answer.trace.status == "completed"),
    "equals": (bool, _equals),
    "contains": (_Texts | bool, _contains),
    "tools": (_Texts | bool, _tools),
    "cost": (bool, lambda _, answer: answer.usage.cost),
    "steps": (bool, lambda _, answer: answer.replies),
    "max_calls": (NonNegativeInt, lambda most, answer: answer.steps <= most),
    "max_tokens": (NonNegativeInt, _max_tokens),
    "max_dollars": (NonNegativeFloat, _max_dollars),
}


def scorer(name: str, given: Any, known: Scorers = BUILT_IN, noun: str = "score") -> Scorer:
    """A function of the output, the trace and perhaps the case, or a built-in one by its name."""
    if callable(given):
        takes_case = "case" in inspect.signature(given).parameters
        return lambda it: given(it.output, it.trace, **({"case": it.case} if takes_case else {}))
    if to_snake(name) not in known:
        raise UsageError(f"there is no {noun} {name!r}; there are {', '.join(known)}")
    kind, score = known[to_snake(name)]
    try:
        is_one = isinstance(given, str) and kind == _Texts | bool
        wanted = TypeAdapter(kind).validate_python([given] if is_one else given)
    except ValidationError as error:
        raise UsageError(f"the {noun} {name}: {describe(error)}") from None
    return lambda answer: score(wanted, answer)
