"""Scores texts against a query, by words and by meaning.

Texts are numbered in the order in which they were written. An answer often leaves its subject to
the question before it, and a paragraph to the one above, so a text borrows from its neighbours.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ampere.retrieval.terms import query_terms

LEAST_COSINE = 0.2
NEAREST = 100  # how many texts are taken up for their meaning

# The share that a text borrows, by its distance from the one that lends.
_BORROWED = {-2: 0.3, 2: 0.3, -1: 0.5, 1: 0.5}
_CROWD = 30  # how many of the nearest texts say whether one stands out
_WORDS_IN_LIKENESS = 0.2
_K1, _B = 1.2, 0.55  # BM25's


def weights_of(having: Mapping[str, Collection[int]], texts: int) -> dict[str, float]:
    """Each term's share of a query, by BM25's inverse document frequency."""
    rarities = {
        term: math.log(1 + (texts - len(found) + 0.5) / (len(found) + 0.5))
        for term, found in having.items()
    }
    total = sum(rarities.values())
    return {term: rarity / total for term, rarity in rarities.items()}


def by_words(matches: Sequence[tuple[float, Collection[int]]]) -> dict[int, float]:
    """`matches` has each term's weight, and the texts that have it. Only those are scored."""
    scores = borrowed(matches, set[int]().union(*(having for _, having in matches)))
    for weight, having in matches:
        for text in having:
            scores[text] += weight
    return scores


def borrowed(
    matches: Iterable[tuple[float, Collection[int]]], texts: Collection[int]
) -> dict[int, float]:
    """What these texts score for the terms that they lack, and their neighbours have."""
    scores = dict.fromkeys(texts, 0.0)
    for weight, having in matches:
        shares: dict[int, float] = {}
        for distance, share in _BORROWED.items():  # each overrides the smaller ones
            shares |= dict.fromkeys(scores.keys() & [text + distance for text in having], share)
        for text in shares.keys() - having:
            scores[text] += weight * shares[text]
    return scores


def for_frequency(weights: Mapping[str, float], terms: Sequence[str], usual_length: float) -> float:
    """What BM25 adds to a text's score, or takes off, for its length and its repeated terms."""
    saturation = _K1 * (1 - _B + _B * len(terms) / (usual_length or 1))
    counts = Counter(filter(weights.__contains__, terms))
    return sum(weights[term] * (n * (_K1 + 1) / (n + saturation) - 1) for term, n in counts.items())


def likeness(
    weights: Mapping[str, float], terms: Sequence[str], usual_length: float, cosine: float | None
) -> float:
    """How nearly a text says the same as the query, where meaning tells more than words do."""
    words = sum(weights.get(term, 0) for term in set(terms))
    if cosine is None:
        return words + for_frequency(weights, terms, usual_length)
    return max(0, cosine) + _WORDS_IN_LIKENESS * words


def with_meaning(
    words: Mapping[int, float], cosine: Callable[[int], float], nearest: Iterable[int]
) -> dict[int, float]:
    """`words` has each text's share of the query's weight.

    They count for more where the best text has most of the query's words, and where many texts
    are about as near in meaning as the nearest. So they give way where the query is a paraphrase.
    """
    crowd = heapq.nlargest(_CROWD, (max(0, cosine(text)) for text in nearest))
    flatness = sum(crowd) / len(crowd) / crowd[0] if any(crowd) else 1
    weight = 0.5 * max(words.values(), default=0) + 1.7 * flatness**4

    def meaning(text: int) -> float:
        own = max(0, cosine(text))
        lent = (share * (cosine(text + away) - own) for away, share in _BORROWED.items())
        return own + max(0, *lent) / 2

    return {text: meaning(text) + weight * share for text, share in words.items()}


class TextIndex:
    """Texts that are indexed in memory. `None` among them keeps those around it apart."""

    def __init__(self, texts: Iterable[Sequence[str] | None]) -> None:
        """Each text is given as its terms."""
        self._having: dict[str, list[int]] = defaultdict(list)
        self._terms: dict[int, Sequence[str]] = {}  # by number, with gaps
        number = 0
        for terms in texts:
            if terms is not None:
                self._terms[number] = terms
                for term in set(terms):
                    self._having[term].append(number)
            number += 1 if terms is not None else max(_BORROWED)
        self._indices = {number: index for index, number in enumerate(self._terms)}
        self._usual_length = sum(map(len, self._terms.values())) / (len(self._terms) or 1)

    def search(self, query: str, cosines: Sequence[float] | None = None) -> list[int]:
        """The indices of the best matches, best first. `cosines` has one for each text."""
        having = {term: self._having.get(term, ()) for term in query_terms(query)}
        weights = weights_of(having, len(self._terms))
        near = defaultdict(float, zip(self._terms, cosines or (), strict=False))
        nearest = heapq.nlargest(NEAREST, near, key=near.__getitem__)
        matches = [(weights[term], having[term]) for term in having]
        similar = [text for text in nearest if near[text] >= LEAST_COSINE]
        scores = borrowed(matches, similar) | by_words(matches)
        finalists = {*heapq.nlargest(NEAREST, scores, key=scores.__getitem__), *nearest}
        scores = {
            text: scores[text] + for_frequency(weights, self._terms[text], self._usual_length)
            for text in finalists & scores.keys()
        }
        scores = with_meaning(scores, near.__getitem__, nearest) if cosines else scores
        return [self._indices[text] for text in sorted(scores, key=lambda t: (-scores[t], t))]
