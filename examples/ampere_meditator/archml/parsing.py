"""Lenient HTML to elements. A tag with no hyphen in its name is only prose."""

import inspect
import re
from collections.abc import Collection
from html.parser import HTMLParser
from pathlib import Path

from ampere import LimitError, UsageError
from ampere_meditator.archml.elements import Element, suggestion
from ampere_meditator.files import read_text

MOST_ELEMENTS = 2000
DEEPEST = 50

_CDATA = re.compile(r"<!\[CDATA\[(.*?)\]\]>", re.DOTALL | re.IGNORECASE)
_CONDITION = re.compile(r"<!\[(if\s[^\]>]*|else|endif)\]>", re.IGNORECASE)  # as Word saves them


def parse(file: Path, tags: Collection[str]) -> list[Element]:
    """The file's outermost elements. Any but `tags` is an error."""
    parser = _Parser(file, tags)
    try:
        parser.feed(read_text(file))
        parser.close()
    except ValueError:  # such as a character reference of thousands of digits
        raise UsageError(f"{file}, line {parser.getpos()[0]}: this is not markup") from None
    if parser.open[1:]:
        parser.open[-1].warn("it is never closed, so the file may be cut short")
    for element in parser.document.walk():
        element.text = re.sub(r"\n\s*\n", "\n\n", inspect.cleandoc(element.text)).strip()
    for element in parser.document.children:
        element.parent = None
    return parser.document.children


class _Parser(HTMLParser):
    def __init__(self, file: Path, tags: Collection[str]) -> None:
        super().__init__()
        self.document = Element("", {}, file, 0)
        self.open = [self.document]
        self._tags = tags
        self._count = 0

    def set_cdata_mode(self, *_: object, **__: object) -> None:
        """A `<script>` or `<title>` in prose must not swallow the rest of the file."""

    def parse_html_declaration(self, i: int) -> int:
        """Versions of Python differ over `<![`: one drops a CDATA section, and one crashes."""
        if not self.rawdata.startswith("<![", i) or _CONDITION.match(self.rawdata, i):
            return super().parse_html_declaration(i)
        if section := _CDATA.match(self.rawdata, i):
            self.handle_data(section[1])
            return section.end()
        raise UsageError(
            f"{self.document.file}, line {self.getpos()[0]}: <![ begins no whole "
            "<![CDATA[ … ]]>; in prose, write &lt;"
        )

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if element := self._start(tag, attrs):
            self.open.append(element)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._start(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if tag not in (element.tag for element in self.open):
            self.handle_data("" if tag in self._tags else f"</{tag}>")
            return
        while (element := self.open.pop()).tag != tag:
            element.warn(f"it is never closed; add </{element.tag}>")

    def handle_data(self, data: str) -> None:
        self.open[-1].text += data

    def _start(self, tag: str, attrs: list[tuple[str, str | None]]) -> Element | None:
        written, line = self.get_starttag_text() or "", self.getpos()[0]
        file = self.document.file
        if "<m-" in tag + "".join(name for name, _ in attrs) or any(
            name.startswith("m-") and "<" in written[1:] for name, _ in attrs
        ):
            raise UsageError(
                f"{file}, line {line}: <{tag[:40]} runs into the next element; "
                "close it with > or, in prose, write &lt;"
            )
        # As in a browser, the first of two attributes with one name counts.
        given = {name: value or "" for name, value in attrs}
        given |= {name: value or "" for name, value in reversed(attrs)}
        element = Element(tag, given, file, line)
        if tag not in self._tags:
            meant = f"m-{tag.removeprefix('m').lstrip('_')}"
            if re.fullmatch(r"[a-z][a-z0-9]*-[a-z][a-z0-9-]*", tag) or (
                meant in self._tags and (tag.startswith("m") or "name" in given)
            ):
                raise element.fault(f"there is no such element; {suggestion(tag, self._tags)}")
            self.handle_data(written)
            return None
        self._count += 1
        if self._count > MOST_ELEMENTS or len(self.open) > DEEPEST:
            raise LimitError(
                element.about(f"a file holds at most {MOST_ELEMENTS:,} elements, {DEEPEST} deep")
            )
        return self.open[-1].adopt(element)
