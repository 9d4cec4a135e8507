"""What a probe measures. Each meter scores a run from 0 to 1."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake

from ampere.arcs.definition.role import Names
from ampere.arcs.events import Report
from ampere.bus.events.messages import Usage
from ampere.errors import UsageError, describe
from ampere.projections.trace import Trace

Meter = Callable[[Report, Trace], float]


def _success(wanted: bool, report: Report, _: Trace) -> float:
    return report.success is wanted


def _contains(phrases: list[str], report: Report, _: Trace) -> float:
    return sum(phrase.casefold() in report.result.casefold() for phrase in phrases) / len(phrases)


def _max_calls(most: int, _: Report, trace: Trace) -> float:
    return sum(share.calls for share in trace.team) <= most


def _max_tokens(most: int, _: Report, trace: Trace) -> float:
    return _used(trace).input_tokens + _used(trace).output_tokens <= most


def _max_dollars(most: float, _: Report, trace: Trace) -> float:
    return (cost := _used(trace).cost) is not None and cost <= most


def _used(trace: Trace) -> Usage:
    return sum((share.usage for share in trace.team), Usage())


_BUILT_IN: dict[str, tuple[Any, Callable[[Any, Report, Trace], float]]] = {
    "success": (bool, _success),
    "contains": (Annotated[Names, Field(min_length=1)], _contains),
    "max_calls": (NonNegativeInt, _max_calls),
    "max_tokens": (NonNegativeInt, _max_tokens),
    "max_dollars": (NonNegativeFloat, _max_dollars),
}


def meter(name: str, given: Any) -> Meter:
    """A function of your own, or a built-in meter with what it is to look for."""
    if callable(given):
        return given  # type: ignore[no-any-return]
    if to_snake(name) not in _BUILT_IN:
        raise UsageError(f"there is no meter {name!r}; there are {', '.join(_BUILT_IN)}")
    kind, score = _BUILT_IN[to_snake(name)]
    try:
        wanted = TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        raise UsageError(f"the meter {name}: {describe(error)}") from None
    return lambda report, trace: score(wanted, report, trace)
