"""How good a thought looks, from 0 to 1. It judges English prose, and knows nothing of truth.

Every reward is for real words in a real order, so none can be had by adding words alone.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from statistics import fmean

from ampere_amplifier import english

WINDOW = 10  # the thoughts that each is compared with, and that a review covers

_LONGEST = 4000
_GRAMMAR_RANK = 150  # commoner words carry little meaning of their own
_SPECIFIC_RANK = 2000
_STEM = 5
_LINKS = {
    "the",
    "a",
    "an",
    "this",
    "and",
    "or",
    "of",
    "in",
    "on",
    "at",
    "to",
    "by",
    "for",
    "from",
    "with",
}
_MOVES = (
    {"but", "however", "yet", "although", "though", "instead", "unlike", "whereas", "despite"},
    {"because", "therefore", "since", "means", "so", "thus", "hence", "why"},
    {"if", "imagine", "suppose", "perhaps", "maybe", "wonder", "surprising", "unexpected"},
)


@dataclass(frozen=True)
class Scores:
    """How good a thought is, in four ways and overall, each from 0 to 1."""

    novelty: float
    specificity: float
    coherence: float
    engagement: float
    overall: float

    @staticmethod
    def mean(many: Sequence["Scores"]) -> "Scores":
        """The mean of each score."""
        return Scores(*(round(fmean(each), 4) for each in zip(*map(astuple, many), strict=True)))


def score(text: str, earlier: Sequence[str] = ()) -> Scores:
    """`earlier` are the thoughts that came before it, which it should not repeat."""
    text = text[:_LONGEST]
    words, before = english.words(text), [english.words(other[:_LONGEST]) for other in earlier]
    if not words:
        return Scores(0, 0, 0, 0, 0)
    coherence = _coherence(text, words)
    # Nonsense is always new and specific, so those count only as far as the text reads as prose.
    as_prose = _ramp(coherence, 0, 0.6)
    novelty = as_prose * _novelty(words, before)
    specificity, engagement = as_prose * _specificity(words), as_prose * _engagement(text, words)
    overall = 0.30 * novelty + 0.25 * specificity + 0.20 * coherence + 0.25 * engagement
    overall *= unborrowed(text, earlier)
    return Scores(*(round(s, 4) for s in (novelty, specificity, coherence, engagement, overall)))


def score_each(texts: Sequence[str], start: int = 0) -> list[Scores]:
    return [score(texts[i], texts[max(0, i - WINDOW) : i]) for i in range(start, len(texts))]


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1, max(0, (value - zero_at) / (one_at - zero_at)))


def _rarer_than(rank: int, words: Sequence[str]) -> list[str]:
    return [word[:_STEM] for word in words if (english.rank(word) or 0) > rank]


def _triples(words: Sequence[str]) -> list[tuple[str, ...]]:
    return list(zip(words, words[1:], words[2:], strict=False))


def _coherence(text: str, words: Sequence[str]) -> float:
    pairs = [pair for clause in english.clauses(text) for pair in pairwise(clause)]
    if len(pairs) < 3:
        return 0
    real = fmean(word.isdigit() or english.rank(word) is not None for word in words)
    fluent = fmean(english.is_pair(*pair) for pair in pairs)
    # The same words, paired at other distances, show how many pairs would be known by chance.
    others = [pair for gap in (3, 4, 5, -1, -3) for pair in _shifted(words, gap)]
    ordered = fluent - fmean(english.is_pair(*pair) for pair in others)
    grammar = fmean((rank := english.rank(w)) is not None and rank <= _GRAMMAR_RANK for w in words)
    meaning, triples = _rarer_than(_GRAMMAR_RANK, words), _triples(words)
    return (
        _ramp(real, 0.6, 0.92)
        * _ramp(fluent, 0.1, 0.45)
        * _ramp(ordered, 0, 0.25)
        * _ramp(grammar, 0.1, 0.3)
        * _ramp(fmean(word in _LINKS for word in words), 0.52, 0.42)  # a chain of bare nouns
        * _ramp(len(set(meaning)) / max(1, len(meaning)), 0.3, 0.75)
        * _ramp(len(set(triples)) / len(triples), 0.5, 1)
        * _ramp(len(pairs), 0, 12)
    )


def _shifted(words: Sequence[str], gap: int) -> list[tuple[str, str]]:
    return [(word, words[(index + gap) % len(words)]) for index, word in enumerate(words)]


def _novelty(words: Sequence[str], before: Sequence[Sequence[str]]) -> float:
    ours = set(_rarer_than(_GRAMMAR_RANK, words))
    theirs = {word[:_STEM] for other in before for word in other}
    return len(ours - theirs) / max(1, len(ours))


def unborrowed(text: str, others: Sequence[str]) -> float:
    """The share of its runs of three words that none of the others has."""
    ours, *each = (set(_triples(english.words(t[:_LONGEST]))) for t in (text, *others))
    theirs = set().union(*each)
    return len(ours - theirs) / max(1, len(ours))


def _specificity(words: Sequence[str]) -> float:
    """Uncommon words and figures, as a share of the text, so that length alone earns nothing."""
    particulars = {*_rarer_than(_SPECIFIC_RANK, words), *filter(str.isdigit, words)}
    return _ramp(len(particulars) / max(30, len(words)), 0, 0.3)


def _engagement(text: str, words: Sequence[str]) -> float:
    """Asking, contrasting, explaining and supposing. Each counts once, and a heap as none."""
    moves = ("?" in text) + sum(not move.isdisjoint(words) for move in _MOVES)
    markers = text.count("?") + sum(word in move for word in words for move in _MOVES)
    return (0.4 + 0.2 * min(3, moves)) * _ramp(markers / len(words), 0.25, 0.12)
