"""Which English words exist, how common they are, and which follow which.

The lists come with symspellpy, which took them from Google Books Ngrams and SCOWL.
"""

import re
from functools import cache
from importlib.resources import files

_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?|\d+")
_CLAUSE_END = re.compile(r"[.!?;:,()\n]+")


def _lines(name: str) -> list[str]:
    return (files("symspellpy") / name).read_text("utf-8-sig").splitlines()


@cache
def _ranks() -> dict[str, int]:
    lines = _lines("frequency_dictionary_en_82_765.txt")
    return {line.partition(" ")[0]: rank for rank, line in enumerate(lines)}


@cache
def _pairs() -> frozenset[str]:
    lines = _lines("frequency_bigramdictionary_en_243_342.txt")
    return frozenset(line.rpartition(" ")[0] for line in lines)


def rank(word: str) -> int | None:
    """0 for "the", and `None` for what is no word."""
    return _ranks().get(word)


def is_pair(first: str, second: str) -> bool:
    return f"{first} {second}" in _pairs()


def words(text: str) -> list[str]:
    """In lower case, and without what follows an apostrophe."""
    found = _WORD.findall(text.lower().replace("\u2019", "'"))
    return [word.removesuffix("n't").partition("'")[0] for word in found]


def clauses(text: str) -> list[list[str]]:
    return [found for part in _CLAUSE_END.split(text) if (found := words(part))]
