"""Finds and ranks entries. The work is bounded, however many entries there are."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.plain import brief
from ampere.bus.events.builtin import Memory
from ampere.memory.knowledge import entries, fact_word, is_current, terms, words_in
from ampere.memory.text_index import Groups, index_in

_MOST_WORDS = 32
_MOST_POSTINGS = 1500  # scored in one search, taken from the rarest words first
_CANDIDATES = 25
_TELLING_WORDS = 3  # with this many rare ones, the common ones add nothing
_CHARACTERS_A_TOKEN = 4
_SHORTEST_CLIP = 20  # characters
_RECENCY = ((7, 1.0), (30, 0.7), (90, 0.4), (math.inf, 0.2))  # by age in days
# A match on one of these alone says nothing about relevance.
_COMMON = frozenset(
    words_in(
        "a an and are as at be but by can do for from has have how i in is it me my of on or so "
        "that the this to was we what when which who will with you your"
    )
)

_rows = entries.select().where(
    entries.c.position.in_(sa.bindparam("among", expanding=True)), is_current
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

    @cached_property
    def words(self) -> list[str]:
        words = dict.fromkeys(words_in(" ".join([*self.tags, self.text[:10_000]])))
        return [word for word in words if word not in _COMMON][:_MOST_WORDS]


def search(
    db: sa.Connection,
    query: Query,
    spaces: Collection[str],
    now: float,
    similar: Mapping[int, float] | None = None,
) -> tuple[Memory, ...]:
    """`similar` maps the entries nearest in meaning, by position, to their cosines."""
    words = [*query.words, *map(fact_word, [*query.subjects][:_MOST_WORDS])]
    counts = _counts(db, words, spaces)
    hits = _hits(db, counts, max(_CANDIDATES, query.most))
    if not (hits or similar):
        return ()
    best = max(hits.values(), default=0) or 1
    weights = dict.fromkeys(words, math.log(2 * _MOST_POSTINGS))
    for (_, word), count in counts.items():
        weights[word] = min(weights[word], math.log(2 * _MOST_POSTINGS / count))
    scored = []
    for row in db.execute(_rows, {"among": [*hits, *(similar or ())]}):
        relevance = (hits.get(row.position, 0) / best + _coverage(row, weights)) / 2
        if similar is not None:
            relevance = 0.25 * relevance + 0.75 * similar.get(row.position, 0)
        if row.space in spaces:  # the prefixes of two spaces' terms may collide
            scored.append((_score(row, relevance, query, now), row.position, row))
    return _choose(sorted(scored, reverse=True), query)


def _counts(
    db: sa.Connection, words: Sequence[str], spaces: Collection[str]
) -> dict[tuple[str, str], int]:
    """How many entries of each space have each word, counting no further than is useful."""
    pairs = [(space, word) for space in spaces for word in words]
    asked = [term for space in spaces for term in terms(space, words)]
    found = index_in(db).count(db, asked, _MOST_POSTINGS + 1)
    return {pair: count for pair, count in zip(pairs, found, strict=True) if count}


def _hits(db: sa.Connection, counts: dict[tuple[str, str], int], limit: int) -> dict[int, float]:
    rare: dict[str, int] = {}
    common: dict[str, list[str]] = {}
    postings = 0
    for (space, word), count in sorted(counts.items(), key=lambda item: item[1]):
        postings += count
        (term,) = terms(space, [word])
        if postings <= _MOST_POSTINGS:
            rare[term] = count
        else:
            common.setdefault(space, []).append(term)

    def find(groups: Groups, rarity: Sequence[int] | None = None) -> dict[int, float]:
        """The first matches, and the first of each lesson, however often another is repeated."""
        rows: Sequence[Any] = ()
        lessons: dict[str, Any] = {}
        # Fetching rows is the slow part, so look further only if the first ones are too alike.
        for among in (2 * limit, _MOST_POSTINGS) if groups else ():
            rows = index_in(db).find(db, groups, rarity, among)
            for row in rows:
                lessons.setdefault(row.gist, row)
            if len(lessons) >= limit or len(rows) < limit:
                break
        return {row.position: row.score for row in (*rows[:limit], *[*lessons.values()][:limit])}

    hits = find([[term] for term in rare], [*rare.values()])
    # Words too common to score can still be rare together.
    if len(rare) < _TELLING_WORDS:
        hits = find([*common.values()]) | hits
    if len(hits) < limit:
        hits = find([[term] for any_of in common.values() for term in any_of]) | hits
    return hits


def _coverage(row: Any, weights: Mapping[str, float]) -> float:
    """How much of the query the entry holds, taking five letters for a word's stem."""
    text = " ".join([row.situation, row.lesson, *row.tags]).lower()
    subjects = set(map(fact_word, row.facts))
    found = (weight for word, weight in weights.items() if word[:5] in text or word in subjects)
    return sum(found) / (sum(weights.values()) or 1)


def _score(row: Any, relevance: float, query: Query, now: float) -> float:
    days = (now - row.latest) / 86400
    recency = next(weight for limit, weight in _RECENCY if days < limit)
    tags = len({*query.tags} & {*row.tags}) / (len(query.tags) or 1)
    same_task = query.task is not None and query.task == row.task
    reinforced: float = 1 - 1 / row.times
    return 0.65 * relevance + 0.1 * recency + 0.1 * tags + 0.1 * same_task + 0.05 * reinforced


def _choose(ranked: Sequence[tuple[float, int, Any]], query: Query) -> tuple[Memory, ...]:
    """A lesson gets a second place, for another situation, only when every other has one."""
    chosen: dict[int, Memory] = {}
    lessons: set[str] = set()
    room = query.most_tokens * _CHARACTERS_A_TOKEN
    for repeats_too in (False, True):
        for index, (score, position, row) in enumerate(ranked):
            welcome = row.gist not in lessons or (repeats_too and not row.failure)
            if len(chosen) >= query.most or position in chosen or not welcome:
                continue
            memory = as_memory(row, round(score, 3))
            if len(row.situation) + len(row.lesson) > room:
                is_last = index == len(ranked) - 1 or len(chosen) == query.most - 1
                if (share := int(room) // (1 if is_last else 2)) < _SHORTEST_CLIP:
                    continue
                memory = _clipped(memory, share)
            chosen[position] = memory
            lessons.add(row.gist)
            room -= len(memory.situation) + len(memory.lesson)
    return tuple(chosen.values())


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
