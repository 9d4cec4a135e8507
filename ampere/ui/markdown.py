"""A model's Markdown as a flat list of tokens, from which a page builds elements. No HTML."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_LONGEST = 100_000
_LINK = re.compile(r"https?://|mailto:", re.I)


def tokens_of(text: str) -> list[dict[str, Any]]:
    """Each opens a tag, closes the last one, or is text, perhaps in a tag of its own."""
    if len(text) > _LONGEST:
        return [{"tag": "pre", "text": text}]
    return list(_flat(_parser().parse(text)))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def _flat(tokens: Sequence["Token"]) -> Iterator[dict[str, Any]]:
    for token in (token for token in tokens if not token.hidden):
        address = str(token.attrs.get("href") or token.attrs.get("src") or "")
        link = {"href": address} if _LINK.match(address) else {}
        if token.type == "inline":
            yield from _flat(token.children or ())
        elif token.type == "image":  # loading it would tell its host what the address holds
            yield {"tag": "a", "text": f"Image: {token.content or address}"} | link
        elif token.nesting > 0:
            yield {"open": token.tag, "start": token.attrs.get("start")} | link
        elif token.nesting < 0:
            yield {"close": True}
        elif token.type in ("fence", "code_block"):
            yield {"tag": "pre", "text": token.content}
        else:
            yield {"tag": token.tag, "text": token.content}
