"""One place in a team."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, InstanceOf, PositiveInt, StringConstraints
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass

from ampere.arcs.board.changes import Words
from ampere.declarations import STRICT
from ampere.errors import UsageError
from ampere.plugins.plugin import Plugin
from ampere.propel.sparks.spark import Spark
from ampere.relay.catalogue import Quality

# Files spell keys as the original does, and Python in its own way.
SPELT_EITHER_WAY = ConfigDict(
    **STRICT, alias_generator=to_camel, validate_by_name=True, coerce_numbers_to_str=True
)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _named(value: object) -> object:
    if isinstance(value, str) and not (value.isprintable() and {*value}.isdisjoint("#/.")):
        raise ValueError("a name is printable text without # / or .")
    return value


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=60),
    BeforeValidator(_named),
]
Names = Annotated[Sequence[str], BeforeValidator(_listed)]


@dataclass(frozen=True, config=SPELT_EITHER_WAY)
class Role:
    """Played by a model with these `sparks` and `plugins`, or by an `agent` of your own.

    It is a check if it gives a `verdict`, or is a `command` whose exit status decides. A check that
    fails `returns_to` an earlier role, until it has been made `max_rounds` times. With `for_each`,
    the role of that name splits the work, and this one is asked once for each part.
    """

    role: Name
    instructions: str = ""
    _: KW_ONLY
    sparks: Annotated[Sequence[InstanceOf[Spark] | Words], BeforeValidator(_listed)] = ()
    plugins: Annotated[Sequence[InstanceOf[Plugin] | str], BeforeValidator(_listed)] = ()
    agent: Any = None
    minimum_rung: Quality | None = None
    after: Names = ()
    for_each: str | None = None
    max_parts: PositiveInt = 100
    verdict: bool = False
    command: Words | None = None
    returns_to: str | None = None
    max_rounds: PositiveInt | None = None

    def __post_init__(self) -> None:
        played = self.verdict or self.agent or self.for_each or self.sparks or self.plugins
        if self.command and played:
            raise UsageError(
                f"{self.role} is a command, so it takes no verdict, forEach, agent, spark or plugin"
            )
        if self.returns_to and not self.is_check:
            raise UsageError(f"{self.role} has returnsTo, so it needs a verdict or a command")
        if self.returns_to and not self.max_rounds:
            raise UsageError(
                f"{self.role} → {self.returns_to} is a cycle without a bound; give it maxRounds"
            )
        if self.max_rounds and not self.returns_to:
            raise UsageError(f"{self.role} has maxRounds, but no role that it returnsTo")

    @property
    def is_check(self) -> bool:
        """Whether it passes or rejects the others' work, by a verdict or a command."""
        return self.verdict or self.command is not None
