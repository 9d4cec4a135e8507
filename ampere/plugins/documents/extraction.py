"""Reads a document as passages, each with its heading or page."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PurePath

from ampere.bus.events.builtin import Passage
from ampere.errors import ToolError, describe, storable
from ampere.journal.call_ids import derive_id

_Part = tuple[str, str | None, int | None]  # text, heading and page
_Section = tuple[int, str, str]  # level, heading and Markdown

_PASSAGE = 900  # characters
_LONGEST_HEADING = 200
_BLOCK = re.compile(r".{1,30000}(?:\n|\Z)|.{30000}", re.DOTALL)  # the splitter is quadratic
_FRONT_MATTER = re.compile(r"\A---\n(\w[\w-]*:.*?)\n---\n", re.DOTALL)
_TITLE = re.compile(r"""^title: *["']?(.*?)["']? *$""", re.MULTILINE)
_INLINE_FILE = re.compile(r"data:[\w/+.-]+;base64,[\w+/=]+")
_TABLE_HEAD = re.compile(r"^\|.*\n\|[ :|-]+\n", re.MULTILINE)
_NOT_CONTENT = "nav, noscript, script, style, svg, template, title, .headerlink"
_MARK = "\ufdd0"  # Unicode keeps it for a program's own use


def passages_in(path: Path, name: str, max_bytes: int) -> list[Passage]:
    """Raises `OSError`, or else `ToolError` with the reason alone."""
    if (read := READERS[PurePath(name).suffix.lower()]) is None:
        raise ToolError("save it as PDF, HTML, Markdown or text")
    if (size := path.stat().st_size) > max_bytes:
        raise ToolError(f"it takes {size:,} bytes, and Documents.max_bytes is {max_bytes:,}")
    data, passages, characters = path.read_bytes(), [], 0
    try:
        for text, heading, page in read(data):
            if (characters := characters + len(text)) > max_bytes:
                raise ToolError(f"its text is longer than Documents.max_bytes, {max_bytes:,}")
            mark = derive_id(name, heading or str(page), text)[:6]
            passages.append(Passage(mark, name, text, heading, page))
    except ToolError:
        raise
    except UnicodeError:
        raise ToolError("it is not UTF-8 text; save it as UTF-8") from None
    except Exception as error:  # a damaged file raises errors of many kinds
        raise ToolError(f"it cannot be read: {describe(error)}") from None
    if not passages and read in (_html, _pdf):
        raise ToolError("it has no text; it may be a scan, or drawn by a script")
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

    return [
        piece for block in _BLOCK.findall(text) for piece in TextSplitter(_PASSAGE).chunks(block)
    ]


def _markdown(data: bytes) -> Iterator[_Part]:
    from markdown_it import MarkdownIt

    text = _INLINE_FILE.sub("", _decoded(data))
    matter = _FRONT_MATTER.match(text)
    title = _TITLE.search(matter[1]) if matter else None
    text = text[matter.end() :] if matter else text
    starts, lines = [(0, title[1] if title else "", [0, 0])], text.split("\n")
    for token, inline in pairwise(MarkdownIt().parse(text)):
        if token.type == "heading_open" and token.map:
            words = (" " if it.type == "softbreak" else it.content for it in inline.children or ())
            starts.append((int(token.tag[1]), "".join(words), token.map))
    ends = [span[0] for *_, span in starts[1:]] + [len(lines)]
    bodies = ["\n".join(lines[s[2][1] : end]) for s, end in zip(starts, ends, strict=True)]
    bodies[0] = f"{_TITLE.sub('', matter[1])}\n\n{bodies[0]}" if matter else bodies[0]
    return _parts((*start[:2], body) for start, body in zip(starts, bodies, strict=True))


def _html(data: bytes) -> Iterator[_Part]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter
    from w3lib.encoding import html_to_unicode

    _, source = html_to_unicode(None, data)
    if "\ufffd" in source and "\ufffd".encode() not in data:
        raise UnicodeError
    page = BeautifulSoup(source.replace(_MARK, ""), "lxml")
    headings = [(0, page.title.get_text() if page.title else "")]
    for element in page.select(_NOT_CONTENT):
        element.extract()
    for element in page.select("h1, h2, h3, h4, h5, h6"):
        if page in element.parents:
            headings.append((int(element.name[1]), element.get_text()))
            element.replace_with(_MARK)
    converter = MarkdownConverter(
        strip=["a", "img"],
        escape_underscores=False,
        escape_asterisks=False,
        sup_symbol="<sup>",
        table_infer_header=True,
    )
    bodies = storable(converter.convert_soup(page)).split(_MARK)
    return _parts((*heading, body) for heading, body in zip(headings, bodies, strict=False))


def _parts(sections: Iterable[_Section]) -> Iterator[_Part]:
    above: dict[int, str] = {}
    for (level, title, body), (next_level, _, _) in pairwise([*sections, (0, "", "")]):
        above = {outer: text for outer, text in above.items() if outer < level}
        above[level] = title = " ".join(storable(title).split())
        path = " > ".join(dict.fromkeys(filter(None, above.values())))[-_LONGEST_HEADING:]
        # A heading with nothing under it may itself be all that there is to say.
        pieces = list(_split_markdown(body)) or _split(title) * (0 < level >= next_level)
        for text in pieces:
            yield text, path or None, None


def _split_markdown(markdown: str) -> Iterator[str]:
    """Each piece of a long table gets the table's head."""
    from semantic_text_splitter import MarkdownSplitter

    head = ""
    for block in _BLOCK.findall(markdown):
        for text in MarkdownSplitter(_PASSAGE).chunks(block):
            if text.startswith("|") and not _TABLE_HEAD.match(f"{text}\n"):
                text = head + text
            heads = _TABLE_HEAD.findall(f"{text}\n")
            head = heads[-1] if heads and len(heads[-1]) < _PASSAGE // 2 else ""
            yield text


def _pdf(data: bytes) -> Iterator[_Part]:
    import pypdf

    try:
        for number, page in enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1):
            for text in _split(storable(page.extract_text())):
                yield text, None, number
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise ToolError("it is encrypted") from None


# Those with no reader are named when they are skipped. Any other file is passed over.
READERS: dict[str, Callable[[bytes], Iterator[_Part]] | None] = {
    **dict.fromkeys((".markdown", ".md", ".mdx"), _markdown),
    **dict.fromkeys((".rst", ".text", ".txt"), _text),
    **dict.fromkeys((".htm", ".html"), _html),
    ".pdf": _pdf,
    **dict.fromkeys((".doc", ".docx", ".epub", ".odt", ".pages", ".pptx", ".rtf", ".xlsx")),
}
