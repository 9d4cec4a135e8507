"""Where evaluations are kept: each one's scratch log, its report, and its runs side by side."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from ampere.bus.storage.location import Location
from ampere.declarations import reading
from ampere.errors import NotFoundError, UsageError
from ampere.evals.report import Evaluation

_NAME = re.compile(r"[a-z2-7]{8}-\d+")


def beside(log: Location) -> Path:
    return Path(f"{log.path}-evals" if log.path else "ampere.db-evals")


class Folder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = Path(path)

    def name_for(self, digest: str) -> str:
        """That of an unfinished evaluation of the same things, or else a new one."""
        self._path.mkdir(parents=True, exist_ok=True)
        names = (f"{digest[:8]}-{number}" for number in count(1))
        return next(name for name in names if not self._is_finished(name))

    def log_of(self, name: str) -> Path:
        return self._path / f"{name}.db"

    def save(self, evaluation: Evaluation, compared: list[Any]) -> None:
        for suffix, data in ("compared.json", compared), ("json", evaluation):
            draft = self._path / f"{evaluation.name}.draft"
            draft.write_bytes(to_json(data))
            draft.replace(self._path / f"{evaluation.name}.{suffix}")

    def load(self, name: str) -> Evaluation:
        with reading(self._file(name, "json")) as text:
            return TypeAdapter(Evaluation).validate_json(text)

    def compared(self, name: str, index: int) -> Any:
        with reading(self._file(name, "compared.json")) as text:
            found = from_json(text)[index : index + 1]
        if not (found and found[0]):
            raise NotFoundError("that case has no two runs to compare")
        return found[0]

    def __iter__(self) -> Iterator[Evaluation]:
        for file in self._path.glob("*.json"):
            with suppress(UsageError):  # one damaged report must not hide the others
                yield self.load(file.stem)

    def _file(self, name: str, suffix: str) -> Path:
        if not (_NAME.fullmatch(name) and (file := self._path / f"{name}.{suffix}").is_file()):
            raise NotFoundError(f"there is no evaluation {name[:50]!r}")
        return file

    def _is_finished(self, name: str) -> bool:
        with suppress(NotFoundError):
            return all(case.was_tried for case in self.load(name).cases)
        return False
