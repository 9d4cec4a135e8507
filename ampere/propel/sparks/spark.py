"""Sparks: specialisations that are only data. Their prompts add up, and access only narrows."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, field
from os import PathLike
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from ampere.declarations import STRICT
from ampere.journal.call_ids import Phase
from ampere.plugins.permissions.bounds import Bounds
from ampere.propel.sparks.files import read_spark


@dataclass(frozen=True, config=STRICT)
class Spark:
    """A specialisation of an agent: more instructions, and less access.

    `prompt` is added to every model call, and `phases["plan"]` to those of one phase. `role` and
    `tags` are for routes to match. `tools` names the only tools that may be used. `read` and
    `write` are patterns of the only files that may be, and `forbidden` of those that may not.
    """

    name: Annotated[str, Field(min_length=1)]
    prompt: str = ""
    _: KW_ONLY
    phases: Mapping[Phase, str] = field(default_factory=dict)
    role: str | None = None
    tags: Sequence[str] = ()
    tools: Sequence[str] | None = None
    read: Sequence[str] | None = None
    write: Sequence[str] | None = None
    forbidden: Sequence[str] = ()

    @staticmethod
    def load(path: str | PathLike[str]) -> "Spark":
        """Read a `.spark.md` file."""
        return read_spark(path, Spark)


def bounds_of(spark: Spark) -> Bounds:
    return Bounds(spark.name, spark.tools, spark.read, spark.write, spark.forbidden)


# The sparks that `ctx.spark` has added. A task copies them, so each branch has its own.
_added: ContextVar[tuple[Spark, ...]] = ContextVar("ampere_sparks", default=())


def added_sparks() -> tuple[Spark, ...]:
    return _added.get()


class AppliedSpark:
    """A spark lasts for the rest of the run, or, used in `with`, to the end of the block."""

    def __init__(self, spark: Spark) -> None:
        self._place = len(_added.get())
        _added.set((*_added.get(), spark))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        sparks = _added.get()
        _added.set(sparks[: self._place] + sparks[self._place + 1 :])


def prompt_of(sparks: Sequence[Spark], phase: Phase) -> list[str]:
    return [text for spark in sparks for text in (spark.prompt, spark.phases.get(phase, ""))]
