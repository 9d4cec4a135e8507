"""Lessons that are whole answers of the type that an agent gives.

A model follows an example far better than a note about one, and is misled by several that
disagree. So where the answer is a choice, the examples vote, and those with little support go.
"""

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import to_jsonable_python

from ampere.relay.output_schema import OutputSchema

_VOTERS = 12
_TEMPERATURE = 0.06  # a match that scores this much less has about a third of the vote
_LEAST_SUPPORT = 0.5  # as a share of the best answer's
_UNCONFIRMED = 0.25  # the vote of what a run concluded once, and no person has confirmed

Ranked = Sequence[tuple[float, int, Any]]


@dataclass(frozen=True)
class Examples:
    """With `as_turns`, they may be put to the model as earlier exchanges."""

    output: OutputSchema
    as_turns: bool

    def answer_in(self, lesson: str) -> str | None:
        """As the model would write it. For an output of one choice, the value alone will do."""
        properties = (self.output.schema or {}).get("properties", {})
        is_bare = len(properties) == len(self.choices) == 1 and not lesson.startswith("{")
        text = json.dumps(dict.fromkeys(properties, lesson)) if is_bare else lesson
        with suppress(ValueError, RecursionError):
            json.loads(text)  # and nothing besides
            answer = json.loads(self.output.dump(self.output.parse(text)))
            return json.dumps(to_jsonable_python(answer), ensure_ascii=False)
        return None

    def by_support(self, ranked: Ranked, likeness: Mapping[int, float]) -> tuple[Ranked, set[int]]:
        """The entries in a new order, and the positions of those among them that have voted.

        `likeness` has the score that each votes with, by its position.
        """
        answers = {it[1]: self.answer_in(it[2].lesson) for it in ranked[: 4 * _VOTERS]}
        examples = ((likeness[at], at, row) for _, at, row in ranked if answers.get(at))
        voters = heapq.nlargest(_VOTERS, examples)
        support, choices = defaultdict[str, float](float), {}
        for score, position, row in voters:
            given = json.loads(answers[position] or "")
            choices[position] = repr([given.get(name) for name in self.choices])
            weight = _UNCONFIRMED if row.run and row.times == 1 else 1
            support[choices[position]] += weight * math.exp((score - voters[0][0]) / _TEMPERATURE)
        least = _LEAST_SUPPORT * max(support.values(), default=0)
        kept = [it for it in voters if support[choices[it[1]]] >= least]
        elected = iter(sorted(kept, key=lambda it: -support[choices[it[1]]]))
        # They take the examples' own places, so that other lessons keep theirs.
        head = ranked[: 4 * _VOTERS] if voters else ranked
        placed = (next(elected, None) if answers.get(it[1]) else it for it in head)
        return [it for it in placed if it], set(choices)

    @cached_property
    def choices(self) -> list[str]:
        """The output's fields that have a fixed set of values."""
        schema = self.output.schema or {}

        def is_choice(field: dict[str, Any]) -> bool:
            field = schema.get("$defs", {}).get(field.get("$ref", "").rpartition("/")[2], field)
            return "enum" in field or field.get("type") == "boolean"

        return [name for name, field in schema.get("properties", {}).items() if is_choice(field)]
