"""Finds and ranks entries. The work is bounded, however many entries there are."""

import heapq
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ampere.bus.encoding.plain import brief
from ampere.bus.events.builtin import Memory
from ampere.memory import text_index
from ampere.memory.examples import Examples, Ranked
from ampere.memory.held import Held
from ampere.memory.knowledge import entries, fact_term, in_space, is_current, sizes, terms_of
from ampere.retrieval import ranking
from ampere.retrieval.terms import query_terms, terms_in

if TYPE_CHECKING:
    from ampere.memory.vectors.matrices import Cosines

_MOST_SUBJECTS = 32
_MOST_POSTINGS = 3000  # scored in one search, taken from the rarest terms first
_TOO_MANY = [0] * (_MOST_POSTINGS + 1)
_MOST_ROWS = 1500
_LABEL = re.compile(r"[^\W_][^:\n]{0,29}:")
_CANDIDATES = 25
_TELLING_TERMS = 3  # with this many rare ones, the common ones find nothing more
_CHARACTERS_A_TOKEN = 4
_SHORTEST_CLIP = 20  # characters
_RECENCY = ((7, 1.0), (30, 0.7), (90, 0.4), (math.inf, 0.2))  # by age in days

_rows = entries.select().where(
    entries.c.slot.in_(sa.bindparam("among", expanding=True)), is_current
)


@dataclass(frozen=True)
class Query:
    """`subjects` are those of the facts that the present knows, to set remembered ones against."""

    text: str
    tags: Collection[str] = ()
    task: str | None = None
    subjects: Collection[str] = ()
    most: int = 5
    most_tokens: float = math.inf
    held: Held | None = None
    examples: Examples | None = None

    @cached_property
    def terms(self) -> list[str]:
        return query_terms(" ".join([*self.tags, self.text]))


@dataclass(frozen=True)
class Matches:
    """What the index says of a query's terms.

    `scores` are by the rare terms, and `likely` add what is known of the `common` ones.
    """

    weights: Mapping[str, float]
    rare: Sequence[tuple[float, Sequence[int]]]
    common: Sequence[str]
    scores: Mapping[int, float]
    likely: Mapping[int, float]


def match(
    db: sa.Connection, query: Query, spaces: Collection[str], too_common: set[str]
) -> Matches:
    """`too_common` gathers the terms that are not worth looking up again."""
    used = db.execute(sizes, {"among": list(spaces)}).all()
    terms = [*query.terms, *{*map(fact_term, [*query.subjects][:_MOST_SUBJECTS])}]
    found = _postings(db, used, terms, too_common) if used else {}
    having = {term: slots for term, slots in found.items() if slots or term in query.terms}
    weights = ranking.weights_of(having, sum(space.size for space in used))
    rare, common = _split(having)
    weighted = [(weights[term], having[term]) for term in rare]
    likely = dict(scores := ranking.by_words(weighted))
    if common and len(rare) < _TELLING_TERMS:  # they can still be rare together
        groups = [[*rare[-1:], *common], common]
        groups += ([term] for term in common if len(scores) < _CANDIDATES + query.most)
        for group, slots in zip(groups, _newest(db, used, groups), strict=True):
            share = sum(weights[term] for term in group if term in common)
            likely |= {s: max(likely.get(s, 0), scores.get(s, 0) + share) for s in slots}
    return Matches(weights, weighted, common, scores, likely)


def rank(
    db: sa.Connection, query: Query, matches: Matches, now: float, cosines: "Cosines | None" = None
) -> tuple[Memory, ...]:
    def fused(words: Mapping[int, float]) -> Mapping[int, float]:
        return ranking.with_meaning(words, cosines, cosines.nearest) if cosines else words

    words, likely = matches.scores, matches.likely
    if cosines:  # the others can come first by neither measure
        best = heapq.nlargest(2 * ranking.NEAREST + query.most, likely, key=likely.__getitem__)
        similar = {slot for slot in cosines.nearest if cosines(slot) >= ranking.LEAST_COSINE}
        near = ranking.borrowed(matches.rare, similar - words.keys())
        words = {**words, **near}
        likely = near | {slot: likely[slot] for slot in likely.keys() & [*best, *similar]}
    if not (rows := list(_candidates(db, fused(likely), query))):
        return ()
    # A turn that the prompt holds is only a mark to beat, and not worth reading closely.
    read = {
        r.slot: terms_of(r._mapping) for r in rows if not (query.held and query.held.has_turn(r))
    }
    usual = sum(map(len, read.values())) / (len(read) or 1)
    exact = {row.slot: likely[row.slot] for row in rows} | {
        slot: words.get(slot, 0)
        + sum(matches.weights[term] for term in matches.common if term in its)
        + ranking.for_frequency(matches.weights, its, usual)
        for slot, its in read.items()
    }
    relevance = dict(fused(exact))
    for row in rows:
        relevance[row.slot] *= _prior(row, query, len(read.get(row.slot, ())) / (usual or 1))
    top = max(relevance.values()) or 1
    if query.held and not query.held.only_marks:
        rows = query.held.worth_a_place(rows, relevance)
    scored = [(_score(r, relevance[r.slot] / top, query, now), r.position, r) for r in rows]
    ranked: Ranked = sorted(scored, reverse=True)
    voters: Collection[int] = ()
    if query.examples and query.examples.choices:
        # An example stands alone, so it borrows nothing from those stored around it.
        alone = {
            row.slot: ranking.likeness(
                matches.weights,
                read.get(row.slot, ()),
                usual,
                cosines(row.slot) if cosines else None,
            )
            for row in rows
        }
        top = max(alone.values(), default=0) or 1
        likeness = {r.position: _score(r, alone[r.slot] / top, query, now) for r in rows}
        ranked, voters = query.examples.by_support(ranked, likeness)
    return _choose(ranked, voters, query)


def _postings(
    db: sa.Connection, spaces: Sequence[Any], terms: Sequence[str], too_common: set[str]
) -> dict[str, list[int]]:
    """The slots that have each term. For one that is too common, only their number is right."""
    named = [(t, name) for space in spaces for t in terms for name in in_space(space, [t])]
    asked = [name for _, name in named if name not in too_common]
    slots = text_index.find(db, [[name] for name in asked], len(_TOO_MANY))
    found = dict(zip(asked, slots, strict=True))
    too_common.update(name for name in asked if len(found[name]) == len(_TOO_MANY))
    having: dict[str, list[int]] = {term: [] for term in terms}
    for term, name in named:
        having[term] += found.get(name, _TOO_MANY)
    return having


def _newest(
    db: sa.Connection, spaces: Sequence[Any], groups: Sequence[Sequence[str]]
) -> list[list[int]]:
    asked = [in_space(space, group) for group in groups for space in spaces]
    found = iter(text_index.find(db, asked, _MOST_ROWS, newest=True))
    return [[slot for _ in spaces for slot in next(found)] for _ in groups]


def _split(having: Mapping[str, Sequence[int]]) -> tuple[list[str], list[str]]:
    """The terms whose every match can be scored, and those too common for that."""
    found = sorted(filter(having.get, having), key=lambda term: len(having[term]))
    rare = sum(n <= _MOST_POSTINGS for n in accumulate(len(having[term]) for term in found))
    return found[:rare], found[rare:]


def _candidates(db: sa.Connection, scores: Mapping[int, float], query: Query) -> Iterator[Any]:
    """The best entries. Fetching them is the slow part, so it goes on only if they are alike."""
    ranked = sorted(scores, key=lambda slot: (scores[slot], slot), reverse=True)
    wanted = max(_CANDIDATES, query.most)
    start, stop, lessons = 0, 2 * wanted, set[str]()
    while start < min(len(ranked), max(_MOST_ROWS, 2 * wanted)) and len(lessons) < wanted:
        for row in db.execute(_rows, {"among": ranked[start:stop]}):
            if not (query.held and query.held.has_turn(row)):
                lessons.add(row.gist)
            yield row
        start, stop = stop, stop * 6


def _prior(row: Any, query: Query, length: float) -> float:
    """An entry that opens with a label is that speaker's, or on that subject, and not a mention.

    One that is much shorter than the others, such as a greeting, is near to much and says little.
    """
    label = _LABEL.match(row.situation or row.lesson)
    is_named = label and {*terms_in(label[0])} <= {*query.terms}
    return (1.3 if is_named else 1) * float(min(1, length or 1) ** 0.1)


def _score(row: Any, relevance: float, query: Query, now: float) -> float:
    days = (now - row.latest) / 86400
    recency = next(weight for limit, weight in _RECENCY if days < limit)
    tags = len({*query.tags} & {*row.tags}) / (len(query.tags) or 1)
    same_task = query.task is not None and query.task == row.task
    reinforced: float = 1 - 1 / row.times
    return 0.65 * relevance + 0.1 * recency + 0.1 * tags + 0.1 * same_task + 0.05 * reinforced


def _choose(ranked: Ranked, voters: Collection[int], query: Query) -> tuple[Memory, ...]:
    """A lesson gets a second place, for another situation, only when every other has one.

    One that the prompt holds keeps its place, or each turn would add five worse ones.
    """
    examples = query.examples
    chosen: dict[int, Memory] = {}
    lessons: set[str] = set()
    room = query.most_tokens * _CHARACTERS_A_TOKEN
    for repeats_too in (False, True):
        for index, (score, position, row) in enumerate(ranked):
            welcome = row.gist not in lessons or (repeats_too and not row.failure)
            welcome |= position in voters  # those that agree bear one another out
            if len(chosen) >= query.most or position in chosen or not welcome:
                continue
            memory = as_memory(row, round(score, 3))
            if query.held and (query.held.has_memory(row) or query.held.has_turn(row)):
                memory = replace(memory, in_history=True)
            if len(row.situation) + len(row.lesson) > room:
                is_last = index == len(ranked) - 1 or len(chosen) == query.most - 1
                if (share := int(room) // (1 if is_last else 2)) < _SHORTEST_CLIP:
                    continue
                memory = _clipped(memory, share)
            elif examples and examples.as_turns and row.situation.strip():
                memory = replace(memory, answer=examples.answer_in(row.lesson))
            chosen[position] = memory
            lessons.add(row.gist)
            room -= 0 if memory.in_history else len(memory.situation) + len(memory.lesson)
    keeps_all = query.held and query.held.only_marks
    return tuple(memory for memory in chosen.values() if keeps_all or not memory.in_history)


def _clipped(memory: Memory, characters: int) -> Memory:
    """The lesson matters more, so its situation gets a third unless it leaves more."""
    situation = brief(memory.situation, max(characters // 3, characters - len(memory.lesson)))
    return replace(
        memory, situation=situation, lesson=brief(memory.lesson, characters - len(situation))
    )


def as_memory(row: Any, score: float | None = None) -> Memory:
    known: dict[str, Any] = {field.name: getattr(row, field.name, None) for field in fields(Memory)}
    # Who first taught a shared lesson is not for other keys' runs to record.
    known.update(key=row.key if row.scope == "key" else None, score=score)
    return Memory(**known)
