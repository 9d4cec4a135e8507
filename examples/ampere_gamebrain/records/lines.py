"""The JSONL log and the store of views: files that are made from the read model, and read back."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ampere import UsageError
from ampere_gamebrain.contract import Choice, canonical, faults, hash_of, repair_views
from ampere_gamebrain.records.decisions import Row, as_line, as_view


class Line(BaseModel):
    """As much of a record as the reports need, so that the original's logs read too."""

    game_id: str
    turn: int
    tier: str
    surface_id: str | None = None
    world_view_hash: str = ""
    chosen: list[Choice] = []
    degraded: bool = False
    degrade_reason: str | None = None
    fairness_profile: list[str] = []
    redacted_deltas: int = 0
    fog_enforced: bool = False
    adherence_violations: int = 0
    repeated_actions: int = 0
    transient_retries: int = 0
    cost_usd: float | None = None


def write(rows: Iterable[Row], log: Path | None, store: Path | None) -> None:
    """Views go first, so that no line names one that is missing."""
    for row in rows:
        if store:
            store.mkdir(parents=True, exist_ok=True)
            first = as_view(row)
            for view in (first, *repair_views(first, row["repairs"])):
                (store / _file_name(hash_of(view))).write_bytes(canonical(view))
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("a", encoding="ascii") as file:
                file.write(json.dumps(as_line(row)) + "\n")


def _file_name(digest: str) -> str:
    return f"{digest.replace(':', '-')}.json"


def stored_view(store: Path, digest: str) -> Path | None:
    path = store / _file_name(digest)
    return path if re.fullmatch("sha256:[0-9a-f]{64}", digest) and path.is_file() else None


def read(log: Path) -> list[Line]:
    lines = []
    with log.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(file, 1):
            try:
                lines += [Line.model_validate_json(text)] if text.strip() else []
            except ValidationError as error:
                what = f"{log}, line {number} is not a decision in UTF-8 JSON"
                raise UsageError(f"{what}: {faults(error)}") from None
    return lines
