"""Curated knowledge, from TOML files: unit designs, build orders and guard policies."""

import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ampere import UsageError
from ampere.config import reading
from ampere_gamebrain.contract import Closed, Name, Whole
from ampere_gamebrain.knowledge.facts import (
    ENGINE,
    BuildOrder,
    Fact,
    FactId,
    Held,
    Kind,
    Label,
    Policy,
    Text,
)
from ampere_gamebrain.surfaces import SurfaceId

_BUNDLED = Path(__file__).parent / "bundled"


class _Entry(Closed):
    id: FactId
    why: Text
    from_turn: Whole | None = None
    until_turn: Whole | None = None


class _Design(_Entry):
    name: Label
    parts: list[Name] = []


class _BuildOrder(_Entry, BuildOrder):
    surface: SurfaceId


class _Policy(_Entry, Policy):
    pass


class _File(Closed):
    engine: Annotated[str, Field(pattern=ENGINE)]
    owner: Name
    designs: list[_Design] = []
    build_orders: list[_BuildOrder] = []
    policies: list[_Policy] = []


def read_doctrine(paths: Sequence[Path] | None) -> list[Fact]:
    """The facts in these files, or else in the bundled ones, in the order written."""
    facts: list[Fact] = []
    for path in sorted(_BUNDLED.glob("*.toml")) if paths is None else paths:
        with reading(path) as text:
            facts += _facts(_File.model_validate(tomllib.loads(text)), path.name)
        for (_, name), times in Counter((fact.engine, fact.id) for fact in facts).items():
            if times > 1:
                raise UsageError(f"{path}: the id {name} is used twice")
    return [fact.model_copy(update={"rank": rank}) for rank, fact in enumerate(facts)]


def _facts(file: _File, source: str) -> Iterator[Fact]:
    def fact(entry: _Entry, kind: Kind, text: str, **more: Any) -> Fact:
        return Fact(
            id=entry.id,
            kind=kind,
            engine=file.engine,
            tier="doctrine",
            source=source,
            owner=file.owner,
            text=f"{text}. {entry.why}",
            held=Held(from_turn=entry.from_turn, until_turn=entry.until_turn),
            **more,
        )

    for design in file.designs:
        text = ": ".join(filter(None, [design.name, ", ".join(design.parts)]))
        yield fact(design, "design", text, label=design.name)
    for order in file.build_orders:
        when = " and ".join(map(str, order.when))
        text = f"Prefer {', then '.join(order.prefer)}" + f" with {when}" * bool(when)
        rule = order.model_dump(include=set(BuildOrder.model_fields))
        yield fact(order, "build_order", text, surface=order.surface, build_order=rule)
    for policy in file.policies:
        bound = f"{policy.comparator.replace('_', ' ')} {policy.target:g}"
        rule = policy.model_dump(include=set(Policy.model_fields))
        yield fact(policy, "policy", f"Keep {policy.field} {bound}", policy=rule)
