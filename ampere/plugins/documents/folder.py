"""A folder's documents, read again as they change."""

import logging
import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from ampere.bus.events.builtin import Passage
from ampere.errors import AmpereError, ToolError, storable
from ampere.plugins.documents.extraction import READERS, passages_in
from ampere.plugins.permissions.kinds import FileRead
from ampere.retrieval.ranking import TextIndex
from ampere.retrieval.terms import terms_in

logger = logging.getLogger("ampere")


class _Document:
    """One version of a file. It is read only once some run may read it."""

    def __init__(self, root: Path, path: Path, version: object, max_bytes: int) -> None:
        self.name = storable(path.relative_to(root).as_posix())
        self.version = version
        self.fault: str | None = None
        self._root, self._max_bytes = root, max_bytes
        try:
            self.access = FileRead(path, root)
        except AmpereError:
            self.access = FileRead(path.parent, root)
            self.fault = "its name or its link cannot be followed"
        if not Path(self.access.value).is_relative_to(root):
            self.access, self.fault = FileRead(path.parent, root), "it leads outside the folder"

    @cached_property
    def passages(self) -> list[Passage]:
        try:
            if self.fault is None:
                return passages_in(Path(self.access.value), self.name, self._max_bytes)
        except ToolError as error:
            self.fault = str(error)
        except FileNotFoundError:
            return []
        except OSError as error:
            self.fault = error.strerror or str(error)
            if not isinstance(
                error, PermissionError
            ):  # it may pass, though the file stays as it is
                self.version = object()
        logger.warning("the document %r in %s is skipped: %s", self.name, self._root, self.fault)
        return []

    @cached_property
    def terms(self) -> list[list[str]]:
        return [terms_in(searched_text(passage)) for passage in self.passages]


@dataclass(frozen=True)
class Collection:
    passages: Sequence[Passage]
    texts: Sequence[str]
    index: TextIndex
    skipped: Sequence[str]


class Folder:
    def __init__(self, root: Path, max_bytes: int) -> None:
        self._root = root
        self._max_bytes = max_bytes
        self._documents: dict[Path, _Document] = {}
        self._reading = threading.Lock()
        self._collect = lru_cache(4)(_collect)  # agents may differ in what they are allowed

    def read(self, allows: Callable[[FileRead], bool]) -> Collection | None:
        """What is there now, and is allowed. `None` if all of it is ruled out. It blocks."""
        if not self._root.is_dir():
            raise ToolError(f"there is no folder {self._root}")
        with self._reading:
            self._documents = dict(self._scan())
            allowed = tuple(it for it in self._documents.values() if allows(it.access))
            return self._collect(allowed) if allowed or not self._documents else None

    def _scan(self) -> Iterator[tuple[Path, _Document]]:
        for path, fault in self._walk():
            version, document = fault or _version(path), self._documents.get(path)
            if version is None and not os.path.lexists(path):
                continue
            if document is None or document.version != version:
                document = _Document(self._root, path, version, self._max_bytes)
                if fault or version is None:  # opening a pipe would never return
                    document.fault = document.fault or fault or "it is not a plain file"
            yield path, document

    def _walk(self) -> Iterator[tuple[Path, str | None]]:
        """Each document, and each folder that is not searched, with why."""
        errors: list[OSError] = []
        for parent, folders, names in os.walk(self._root, onerror=errors.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if Path(name).suffix.lower() in READERS and not name.startswith((".", "~$")):
                    yield Path(parent, name), None
            links = filter(Path.is_symlink, (Path(parent, name) for name in folders))
            yield from ((link, "a link to a folder is not followed") for link in links)
        yield from ((Path(error.filename), error.strerror) for error in errors)


def _version(path: Path) -> object:
    try:
        its = path.stat()
    except OSError:
        return None
    is_plain = stat.S_ISREG(its.st_mode)
    return (its.st_ino, its.st_size, its.st_mtime_ns, its.st_ctime_ns) if is_plain else None


def _collect(documents: tuple[_Document, ...]) -> Collection:
    passages = [passage for document in documents for passage in document.passages]
    return Collection(
        passages,
        list(map(searched_text, passages)),
        TextIndex(terms for document in documents for terms in (*document.terms, None)),
        [f"{document.name}: {document.fault}" for document in documents if document.fault],
    )


def searched_text(passage: Passage) -> str:
    """A passage may leave its subject to its heading, or to the name of its file."""
    return f"{passage.file.rpartition('.')[0]}: {passage.heading or ''}\n{passage.text}"
