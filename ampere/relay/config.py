"""Routes, models, provider limits and budgets: in code, or by the same names in `ampere.toml`."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from os import PathLike
from typing import Annotated

from pydantic import PlainValidator, PositiveInt, TypeAdapter
from pydantic.dataclasses import dataclass

from ampere.declarations import STRICT, reading
from ampere.journal.call_ids import Phase
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import Capability, ModelInfo
from ampere.relay.model import Models, chain_of

_Chain = Annotated[Models, PlainValidator(chain_of)]


@dataclass(frozen=True, config=STRICT)
class Route:
    """It matches a call for which all its conditions hold. A list of models is a fallback chain.

    With `cheapest`, the chain is those of them that can do what the call asks, by price.
    """

    model: _Chain
    _: KW_ONLY
    phase: Phase | None = None
    agent: str | None = None
    role: str | None = None
    tag: str | None = None
    capability: Capability | None = None  # that the call uses or needs
    cheapest: bool = False


@dataclass(frozen=True, kw_only=True, config=STRICT)
class ProviderLimit:
    """What this process may ask of one provider. A call past it waits its turn."""

    concurrent: PositiveInt | None = None
    calls_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Config:
    """`model` is the default, and `embeddings` the model that memory is also searched with."""

    model: _Chain = ()
    embeddings: str | None = None
    routes: Sequence[Route] = ()
    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    providers: Mapping[str, ProviderLimit] = field(default_factory=dict)
    budgets: Sequence[Budget] = ()

    @staticmethod
    def load(path: str | PathLike[str]) -> "Config":
        with reading(path) as text:
            return TypeAdapter(Config).validate_python(tomllib.loads(text))
