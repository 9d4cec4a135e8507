"""What is known of a model, and what a call needs of one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from ampere.declarations import STRICT

Capability = Literal["tools", "structured_output", "images", "pdf", "reasoning"]
Quality = Annotated[int, Field(ge=0, le=4)]


@dataclass(frozen=True, kw_only=True, config=STRICT)
class ModelInfo:
    """Overrides litellm's catalogue. Prices are US dollars for a million tokens.

    `quality` is your own grade. `settings`, such as `api_base`, go with every call of the model.
    """

    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    context_tokens: PositiveInt | None = None
    output_tokens: PositiveInt | None = None
    capabilities: Sequence[Capability] | None = None
    quality: Quality | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def is_priced(self) -> bool:
        """Whether the prices of both input and output are known."""
        return self.input_price is not None and self.output_price is not None

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """In US dollars, or `None` if the model has no known price."""
        if self.input_price is None or self.output_price is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Needs:
    """A floor. A model that is not known to reach it is never used, whatever the route."""

    quality: Quality | None = None
    capabilities: Sequence[Capability] = ()
    context_tokens: NonNegativeInt = 0


def overridden(known: ModelInfo, override: ModelInfo) -> ModelInfo:
    given = {f.name: getattr(override, f.name) for f in fields(override)}
    return replace(known, **{name: value for name, value in given.items() if value is not None})


def shortfall(info: ModelInfo, needs: Needs, also: Collection[Capability] = ()) -> str | None:
    if needs.quality is not None and (info.quality is None or info.quality < needs.quality):
        has = "no quality grade" if info.quality is None else f"quality {info.quality}"
        return f"has {has}, and the floor is {needs.quality}"
    if lacking := sorted({*needs.capabilities, *also} - {*(info.capabilities or ())}):
        return f"is not known to support {', '.join(lacking)}"
    if needs.context_tokens > (info.context_tokens or 0):
        return f"is not known to take {needs.context_tokens:,} tokens"
    return None
