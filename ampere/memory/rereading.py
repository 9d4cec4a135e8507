"""Searches and pages through the messages that a prompt no longer has room for."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from ampere.bus.encoding.plain import brief
from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Message, ToolRequest, ToolSchema, with_text_files
from ampere.bus.events.trims import id_of
from ampere.retrieval.ranking import TextIndex
from ampere.retrieval.terms import query_terms, terms_in

REREAD = ToolSchema(
    "reread_history",
    "Find earlier messages and tool results that were shortened or left out for lack of room. "
    "Give words to search for, or an id to read one whole.",
    {
        "type": "object",
        "properties": {"query": {"type": "string"}, "page": {"type": "integer", "minimum": 1}},
        "required": ["query"],
    },
)

_PAGE = 4000  # characters
_PASSAGE = 800
_MOST_INDEXED = 300  # messages
_FRAME = 60  # for a page's own words


@dataclass(frozen=True)
class _Source:
    id: str
    label: str
    message: Message


def reread(
    messages: Iterable[Message], query: str, page: int, longest: int | None
) -> str | list[str | Attachment]:
    """A page is never so long as to be shortened itself."""
    size = min(_PAGE, longest or _PAGE) - _FRAME
    sources = {source.id: source for source in _sources(messages)}
    named = (sources[word] for word in terms_in(query) if word in sources)
    if source := next(named, None) or sources.get(query.strip()):
        text, files = source.message.text, source.message.attachments
        shown = _paged([text[at : at + size] for at in range(0, len(text) or 1, size)], page)
        return [shown, *files] if files and page == 1 else shown
    pages = [""]
    for hit in _hits(sources.values(), query, min(_PASSAGE, size // 2)):
        pages += [""] if pages[-1] and len(pages[-1]) + len(hit) > size else []
        pages[-1] += hit
    return _paged([it.strip() for it in pages], page) if pages[0] else "Nothing matches."


def _sources(messages: Iterable[Message]) -> Iterator[_Source]:
    calls: dict[str, ToolRequest] = {}
    for message in map(with_text_files, messages):
        calls |= {call.id: call for call in message.calls}
        label = f"the {message.role}"
        if call := calls.get(message.answers or ""):
            if call.name == REREAD.name:
                continue
            label = f"{call.name} {brief(call.arguments, 120)}"
        if message.text or message.attachments:
            yield _Source(id_of(message), label, message)
        for call in message.calls:
            if len(call.arguments) > 120 and call.name != REREAD.name:
                asked = Message("assistant", call.arguments)
                yield _Source(id_of(asked), f"a call of {call.name}", asked)


def _hits(sources: Collection[_Source], query: str, length: int) -> Iterator[str]:
    from semantic_text_splitter import TextSplitter

    if len(sources) > _MOST_INDEXED:  # indexing takes long, and a glance rules most out
        starts = [term[:4] for term in query_terms(query)]
        texts = {s.id: f"{s.label} {s.message.text}".casefold() for s in sources}
        counts = {start: sum(start in text for text in texts.values()) for start in starts}
        rarity = {id: sum(1 / n for s, n in counts.items() if s in texts[id]) for id in texts}
        likely = set(heapq.nlargest(_MOST_INDEXED, rarity, rarity.__getitem__))
        sources = [source for source in sources if source.id in likely]
    splitter = TextSplitter(length, overlap=length // 8)
    passages = [(s, text) for s in sources for text in splitter.chunks(s.message.text) or [""]]
    index = TextIndex(terms_in(f"{source.label} {text}") for source, text in passages)
    for source, text in map(passages.__getitem__, index.search(query)):
        part = "" if text == source.message.text.strip() else f", part of {source.id}"
        yield f"[From {source.label}{part}]\n{text}\n\n"


def _paged(pages: list[str], page: int) -> str:
    if page > len(pages):
        return f"The last page is {len(pages)}."
    return pages[page - 1] + f"\n\n[Page {page} of {len(pages)}]" * (len(pages) > 1)
