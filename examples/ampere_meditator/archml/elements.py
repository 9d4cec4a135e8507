"""An element of an architecture, and where it was written."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from difflib import get_close_matches
from html import escape
from pathlib import Path
from typing import Any

from ampere import UsageError

_gathered: ContextVar[list[str] | None] = ContextVar("archml_warnings", default=None)


@contextmanager
def gathering_warnings() -> Iterator[list[str]]:
    """Inside it, they go to this list and not to the logger."""
    token = _gathered.set(found := list[str]())
    try:
        yield found
    finally:
        _gathered.reset(token)


@dataclass(eq=False)
class Element:
    """The names in `attrs` are in lower case, and an attribute without a value has ""."""

    tag: str
    attrs: dict[str, str]
    file: Path
    line: int
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    parent: "Element | None" = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.attrs.get("name", "").strip()

    @property
    def prompt(self) -> str:
        inner = (child.prompt for child in self.children if child.tag == "m-prompt")
        return self.attrs.get("prompt") or next(inner, self.text)

    def adopt(self, child: "Element") -> "Element":
        child.parent = self
        self.children.append(child)
        return child

    def lineage(self) -> Iterator["Element"]:
        """Itself, and then each element around it."""
        yield self
        yield from self.parent.lineage() if self.parent else ()

    def walk(self) -> Iterator["Element"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def inherited(self, attribute: str) -> str | None:
        return next(filter(None, (each.attrs.get(attribute) for each in self.lineage())), None)

    def about(self, what: str) -> str:
        named = f' name="{self.name}"' if self.name else ""
        # After a missing quote, a value runs on for lines.
        said = " ".join(f"<{self.tag}{named}>: {what}".split())
        return f"{self.file}, line {self.line}, {said}"

    def warn(self, what: str) -> None:
        gathered = _gathered.get()
        (logging.getLogger("ampere").warning if gathered is None else gathered.append)(
            self.about(what)
        )

    def fault(self, what: str) -> UsageError:
        return UsageError(self.about(what))

    def as_dict(self) -> dict[str, Any]:
        return {
            "tag": self.tag,
            "name": self.name or None,
            "attrs": self.attrs,
            "text": self.text,
            "children": [child.as_dict() for child in self.children],
        }

    def as_markup(self, indent: str = "") -> str:
        attrs = "".join(f' {name}="{escape(value)}"' for name, value in self.attrs.items())
        text = re.sub(r"(?m)^(?=.)", f"{indent}  ", escape(self.text, quote=False))
        inside = [*filter(None, [text]), *(c.as_markup(f"{indent}  ") for c in self.children)]
        body = "\n".join(["", *inside, indent]) if inside else ""
        return f"{indent}<{self.tag}{attrs}>{body}</{self.tag}>"


def suggestion(word: str, known: Iterable[str]) -> str:
    """What to write in place of `word`."""
    spellings = {name.lower(): name for name in known if name}
    if near := get_close_matches(word.lower()[:100], spellings, 1):
        return f"did you mean {spellings[near[0]]}?"
    return f"choose from {', '.join(sorted(spellings.values()))}" if spellings else "there is none"
