"""Finds the passages of documents that a run's answer rests on."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from ampere.bus.events import builtin
from ampere.bus.events.builtin import Passage
from ampere.journal.conversation import turn_in
from ampere.journal.recording import Recording
from ampere.retrieval.terms import query_terms, terms_in

SEARCH = "search_documents"

_ID = re.compile(r"\b[a-z2-7]{6}\b")
_LEAST_SHARED = 0.4  # of an answer's words, for a passage that it does not name
_PASSAGES = TypeAdapter(list[Passage])


def citations_of(answer: str, recording: Recording) -> tuple[Passage, ...]:
    """Those that it names. If it names none, the one found in this run that it most draws on."""
    found = {passage.id: passage for passage in _found_in_run(recording)}
    known = {passage.id: passage for passage in _found_earlier(recording)} | found
    if named := [known[word] for word in dict.fromkeys(_ID.findall(answer)) if word in known]:
        return tuple(named)
    words = set(query_terms(answer))
    shared = {it.id: len(words.intersection(terms_in(it.text))) for it in found.values()}
    best = max(shared, key=shared.__getitem__, default=None)
    if best and words and shared[best] >= max(min(2, len(words)), _LEAST_SHARED * len(words)):
        return (replace(found[best], inferred=True),)
    return ()


def _found_in_run(recording: Recording) -> Iterator[Passage]:
    for call, entry in recording.entries.items():
        match entry.start.event, entry.end and entry.end.event:
            case builtin.ToolCalled(name=name), builtin.ToolFinished(result=it) if name == SEARCH:
                yield from _passages(it, recording.id, call)


def _found_earlier(recording: Recording) -> Iterator[Passage]:
    for record in recording.earlier_turns():
        searches: set[str | None] = set()
        for message in turn_in(record).messages:
            searches.update(call.id for call in message.calls if call.name == SEARCH)
            if message.role == "tool" and message.answers in searches:
                with suppress(ValueError):  # it is an error's text
                    result = from_json(message.text.partition("\n")[0])
                    yield from _passages(result, record.run, None)


def _passages(result: Any, run: str | None, call: str | None) -> list[Passage]:
    """A person or a fork may have supplied any value as the result."""
    with suppress(ValueError, LookupError, TypeError):
        passages = _PASSAGES.validate_python(result["passages"])
        return [replace(passage, run=run, call=call) for passage in passages]
    return []
