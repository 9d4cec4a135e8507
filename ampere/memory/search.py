"""Finds and ranks entries. The work is bounded, however many entries there are."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ampere.bus.builtin import Memory
from ampere.memory.knowledge import entries, fact_word, is_current, terms, words_in

_MOST_WORDS = 32
_MOST_POSTINGS = 1500  # scored in one search, taken from the rarest words first
_CANDIDATES = 25
_TELLING_WORDS = 3  # with this many rare ones, the common ones add nothing
_CHARACTERS_A_TOKEN = 4
_RECENCY = ((7, 1.0), (30, 0.7), (90, 0.4), (math.inf, 0.2))  # by age in days
# A match on one of these alone says nothing about relevance.
_COMMON = frozenset(
    words_in(
        "a an and are as at be but by can do for from has have how i in is it me my of on or so "
        "that the this to was we what when which who will with you your"
    )
)

_count = sa.text(
    "SELECT (SELECT count(*) FROM (SELECT 1 FROM ampere_knowledge_text "
    "WHERE ampere_knowledge_text MATCH '\"' || value || '\"' LIMIT :most)) FROM json_each(:terms)"
)
# The best entry for each lesson, so that a lesson learned in many situations takes one place.
_best = sa.text(
    "WITH hits AS MATERIALIZED (SELECT rowid, -bm25(ampere_knowledge_text) AS score "
    "FROM ampere_knowledge_text WHERE ampere_knowledge_text MATCH :match "
    "ORDER BY score DESC, rowid DESC LIMIT :among) "
    "SELECT position, max(score + position * 1e-15) AS best, sum(times), count(*) FROM hits "
    "CROSS JOIN ampere_knowledge ON position = hits.rowid WHERE status = 'current' "
    "GROUP BY gist ORDER BY best DESC LIMIT :limit"
)
_newest = sa.text(
    "SELECT max(position), 0, sum(times), count(*) "
    "FROM (SELECT rowid AS hit FROM ampere_knowledge_text "
    "WHERE ampere_knowledge_text MATCH :match ORDER BY rowid DESC LIMIT :among) "
    "CROSS JOIN ampere_knowledge ON position = hit WHERE status = 'current' "
    "GROUP BY gist ORDER BY 1 DESC LIMIT :limit"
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

    @property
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
    best = max((score for score, _ in hits.values()), default=0) or 1
    weights = dict.fromkeys(words, math.log(2 * _MOST_POSTINGS))
    for (_, word), count in counts.items():
        weights[word] = min(weights[word], math.log(2 * _MOST_POSTINGS / count))
    scored = []
    for row in db.execute(_rows, {"among": [*hits, *(similar or ())]}):
        score, times = hits.get(row.position, (0, row.times))
        relevance = (score / best + _coverage(row, weights)) / 2
        if similar is not None:
            relevance = 0.25 * relevance + 0.75 * similar.get(row.position, 0)
        if row.space in spaces:  # the prefixes of two spaces' terms may collide
            scored.append((_score(row, relevance, times, query, now), row.position, times, row))
    return _choose(sorted(scored, reverse=True), query)


def _counts(
    db: sa.Connection, words: Sequence[str], spaces: Collection[str]
) -> dict[tuple[str, str], int]:
    """How many entries of each space have each word, counting no further than is useful."""
    pairs = [(space, word) for space in spaces for word in words]
    asked = json.dumps([term for space in spaces for term in terms(space, words)])
    found = db.scalars(_count, {"terms": asked, "most": _MOST_POSTINGS + 1})
    return {pair: count for pair, count in zip(pairs, found, strict=True) if count}


def _hits(
    db: sa.Connection, counts: dict[tuple[str, str], int], limit: int
) -> dict[int, tuple[float, int]]:
    rare: list[str] = []
    common: dict[str, list[str]] = {}
    postings = 0
    for (space, word), count in sorted(counts.items(), key=lambda item: item[1]):
        postings += count
        chosen = rare if postings <= _MOST_POSTINGS else common.setdefault(space, [])
        chosen.append(f'"{terms(space, [word])[0]}"')  # quoted, a word such as NEAR stays a word

    def find(statement: sa.Executable, match: str) -> dict[int, tuple[float, int]]:
        rows: Sequence[Any] = ()
        # Fetching rows is the slow part, so look further only if one lesson fills the first ones.
        for among in (3 * limit, _MOST_POSTINGS) if match else ():
            rows = db.execute(statement, {"match": match, "among": among, "limit": limit}).all()
            if len(rows) == limit or sum(row[3] for row in rows) < among:
                break
        return {position: (score, times) for position, score, times, _ in rows}

    hits = find(_best, " OR ".join(rare))
    # Words too common to score can still be rare together.
    if len(rare) < _TELLING_WORDS:
        together = " OR ".join(f"({' '.join(all_of)})" for all_of in common.values())
        hits = find(_newest, together) | hits
    if len(hits) < limit:
        hits = find(_newest, " OR ".join(t for any_of in common.values() for t in any_of)) | hits
    return hits


def _coverage(row: Any, weights: Mapping[str, float]) -> float:
    """How much of the query the entry holds, taking five letters for a word's stem."""
    text = " ".join([row.situation, row.lesson, *row.tags]).lower()
    subjects = set(map(fact_word, row.facts))
    found = (weight for word, weight in weights.items() if word[:5] in text or word in subjects)
    return sum(found) / (sum(weights.values()) or 1)


def _score(row: Any, relevance: float, times: int, query: Query, now: float) -> float:
    days = (now - row.latest) / 86400
    recency = next(weight for limit, weight in _RECENCY if days < limit)
    tags = len({*query.tags} & {*row.tags}) / (len(query.tags) or 1)
    same_task = query.task is not None and query.task == row.task
    reinforced = 1 - 1 / times
    return 0.65 * relevance + 0.1 * recency + 0.1 * tags + 0.1 * same_task + 0.05 * reinforced


def _choose(ranked: Sequence[tuple[float, int, int, Any]], query: Query) -> tuple[Memory, ...]:
    chosen: dict[str, Memory] = {}
    room = query.most_tokens
    for score, _, times, row in ranked:
        tokens = (len(row.situation) + len(row.lesson)) / _CHARACTERS_A_TOKEN
        if len(chosen) < query.most and row.gist not in chosen and tokens <= room:
            chosen[row.gist] = as_memory(row, times, round(score, 3))
            room -= tokens
    return tuple(chosen.values())


def as_memory(row: Any, times: int, score: float | None = None) -> Memory:
    return Memory(
        row.id, row.situation, row.lesson, row.scope, row.run, row.failure, times, row.facts, score
    )
