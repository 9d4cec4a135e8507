"""Turns text into the terms that it is indexed and searched by."""

import unicodedata
from functools import lru_cache
from itertools import chain, pairwise

import regex
import Stemmer

_UNSPACED = r"\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = r"\p{L}\p{M}\p{N}"
_WORD = regex.compile(
    rf"(?V1)[[{_UNSPACED}]&&[{_LETTER}]]+|\p{{Hangul}}+|[[{_LETTER}]--[{_UNSPACED}\p{{Hangul}}]]+"
)
_ASCII_WORD = regex.compile(r"[a-z0-9]+")
_CAPITALS = regex.compile(r"\b[A-Z]{2,}\b")
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_ACCENT = regex.compile(r"(?<=\p{Latin})\p{Mn}+")
# By the first word of the script's name in Unicode. Any other is stemmed as English.
_STEMMERS = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
_PREFIX = 6  # a term too, which takes most endings off in languages that have no stemmer here
_LONGEST_TERM = 60
_MOST_QUERY_TERMS = 48
_LONGEST_QUERY = 10_000

# A match on one of these alone says nothing about relevance.
_STOP_WORDS = frozenset(
    _ASCII_WORD.findall(
        """a about after all also am an and any are as at be been before being but by can could d
        did do does for from had has have he her him his how i if in into is it its just ll m me my
        not of on or our re s she should so some t than that the their them then there these they
        this those to too us ve very was we were what when where which who why will with would you
        your"""
    )
)


def terms_in(text: str) -> list[str]:
    return list(chain.from_iterable(map(_terms_of, _words(text))))


def query_terms(text: str) -> list[str]:
    """The first ones, each once, without stop words."""
    text = text[:_LONGEST_QUERY]
    # In capitals, IT and WHO are names.
    names = _CAPITALS.findall(text) if len(text) < 5 or not text.isupper() else ()
    stop_words = _STOP_WORDS.difference(map(str.lower, names))
    words = (word for word in _words(text) if word not in stop_words)
    return list(dict.fromkeys(chain.from_iterable(map(_terms_of, words))))[:_MOST_QUERY_TERMS]


def _words(text: str) -> list[str]:
    if text.isascii():
        return list(_ASCII_WORD.findall(text.lower()))
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return list(_WORD.findall(unicodedata.normalize("NFC", bare).lower()))


def _terms_of(word: str) -> tuple[str, ...]:
    if word.isascii():
        return _stemmed(word[:_LONGEST_TERM], "english")
    pairs = map("".join, pairwise(word))
    if _IS_UNSPACED.match(word):
        return (*word, *pairs)
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script == "HANGUL":  # particles and endings follow a stem, which may be one syllable
        return (word[0], *pairs)
    return _stemmed(word[:_LONGEST_TERM], _STEMMERS.get(script, "english"))


@lru_cache(2**16)
def _stemmed(word: str, language: str) -> tuple[str, ...]:
    if any(map(str.isdigit, word)):  # an id or a figure must match whole
        return (word,)
    # Each call has a stemmer of its own, since threads cannot share one.
    stem = Stemmer.Stemmer(language, 0).stemWord(word) or word
    return (stem, stem[:_PREFIX]) if len(stem) > _PREFIX else (stem,)
