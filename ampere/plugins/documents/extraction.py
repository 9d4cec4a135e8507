"""Reads a document as passages, each with its heading or page."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path, PurePath

from ampere.bus.events.builtin import Passage
from ampere.errors import ToolError, describe, storable
from ampere.journal.call_ids import derive_id

_Part = tuple[str, str | None, int | None]  # text, heading and page

_PASSAGE = 900  # characters
_LONGEST_HEADING = 200
_FRONT_MATTER = re.compile(r"\A---\n\w[\w-]*:.*?\n---\n", re.DOTALL)
_NOT_CONTENT = ("nav", "noscript", "script", "style", "svg", "template", "title")


def passages_in(path: Path, name: str, max_bytes: int) -> list[Passage]:
    """Raises `ToolError`, with the reason alone."""
    if (read := READERS[PurePath(name).suffix.lower()]) is None:
        raise ToolError("save it as PDF, HTML, Markdown or text")
    passages, characters = [], 0
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise ToolError(f"it takes {size:,} bytes, and Documents.max_bytes is {max_bytes:,}")
        for text, heading, page in read(path.read_bytes()):
            if (characters := characters + len(text)) > max_bytes:
                raise ToolError(f"its text is longer than Documents.max_bytes, {max_bytes:,}")
            mark = derive_id(name, heading or str(page), text)[:6]
            passages.append(Passage(mark, name, text, heading, page))
    except ToolError:
        raise
    except UnicodeError:
        raise ToolError("it is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise ToolError(error.strerror or describe(error)) from None
    except Exception as error:  # a damaged file raises errors of many kinds
        raise ToolError(f"it cannot be read: {describe(error)}") from None
    return passages


def _decoded(data: bytes) -> str:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    if "\0" in text:
        raise UnicodeError
    return text


def _text(data: bytes) -> Iterator[_Part]:
    return ((text, None, None) for text in _split(_decoded(data)))


def _split(text: str) -> list[str]:
    from semantic_text_splitter import TextSplitter

    return TextSplitter(_PASSAGE).chunks(text)


def _markdown(data: bytes) -> Iterator[_Part]:
    return _sections(_FRONT_MATTER.sub("", _decoded(data)))


def _sections(markdown: str) -> Iterator[_Part]:
    from markdown_it import MarkdownIt
    from semantic_text_splitter import MarkdownSplitter

    lines, tokens = markdown.split("\n"), MarkdownIt().parse(markdown)
    starts: list[tuple[list[int], str | None]] = [([0, 0], None)]
    above: dict[str, str] = {}
    for token, inline in pairwise(tokens):
        if token.type == "heading_open" and token.map:
            words = (t.content for t in inline.children or () if t.type in ("text", "code_inline"))
            above = {tag: text for tag, text in above.items() if tag < token.tag}
            above[token.tag] = "".join(words).strip()
            starts.append((token.map, " > ".join(filter(None, above.values()))[-_LONGEST_HEADING:]))
    ends = [span[0] for span, _ in starts[1:]] + [len(lines)]
    for (span, heading), end in zip(starts, ends, strict=True):
        for text in MarkdownSplitter(_PASSAGE).chunks("\n".join(lines[span[1] : end])):
            yield text, heading or None, None


def _html(data: bytes) -> Iterator[_Part]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(data, "html.parser")
    for element in page(_NOT_CONTENT):
        element.decompose()
    converter = MarkdownConverter(
        heading_style="atx", strip=["a", "img"], escape_underscores=False, escape_asterisks=False
    )
    return _sections(storable(converter.convert_soup(page)))


def _pdf(data: bytes) -> Iterator[_Part]:
    import pypdf

    has_text = False
    try:
        for number, page in enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1):
            for text in _split(storable(page.extract_text())):
                has_text = True
                yield text, None, number
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise ToolError("it is encrypted") from None
    if not has_text:
        raise ToolError("it has no text, and may be a scan")


# Those with no reader are named when they are skipped. Any other file is passed over.
READERS: dict[str, Callable[[bytes], Iterator[_Part]] | None] = {
    **dict.fromkeys((".markdown", ".md", ".mdx"), _markdown),
    **dict.fromkeys((".rst", ".text", ".txt"), _text),
    **dict.fromkeys((".htm", ".html"), _html),
    ".pdf": _pdf,
    **dict.fromkeys((".doc", ".docx", ".epub", ".odt", ".pages", ".pptx", ".rtf", ".xlsx")),
}
