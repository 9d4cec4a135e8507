"""A run as a JSON Lines file: a header, then every event that replaying it and its team needs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

from ampere.bus.encoding.codec import Codec
from ampere.bus.encoding.record import ATTACHMENT, RUN, Record, locate
from ampere.bus.storage.log import Log
from ampere.errors import UsageError, describe
from ampere.journal.recording import Recording

FORMAT = 1  # of exports, which have no checksums


class _Header(BaseModel, defer_build=True):
    ampere: Literal["run"]
    format: int
    run: str
    events: int


class _Line(BaseModel, defer_build=True):
    id: str
    type: str
    version: int
    time: datetime
    data: dict[str, Any] | None
    position: int
    agent: str | None
    key: str | None
    call: str | None
    cause: str | None
    depth: int
    fork: bool
    to: str | None = None
    askers: dict[str, str] | None = None
    tenant: str | None = None
    isolated: bool = False
    served: bool = False
    tools: list[dict[str, Any]] | None = None
    hidden: bool = False
    damaged: bool = False


def export_run(log: Log, run_id: str, more: Sequence[Record] = ()) -> str:
    recording = Recording.load(log, run_id)
    records = [recording.trigger, *(r for run in recording.team(log.stream) for r in run.records)]
    turns = {r.id: r for run in recording.team(log.stream) for r in run.earlier_turns()}
    known = {record.id for record in records}
    records += [turn for turn in turns.values() if turn.id not in known]
    records += more
    hashes = dict.fromkeys(digest for record in records for digest in record.attachments)
    records += [record for digest in hashes for record in log.stream(ATTACHMENT + digest)]
    header = _Header(ampere="run", format=FORMAT, run=run_id, events=len(records))
    return "".join(
        json.dumps(line) + "\n" for line in [dict(header), *map(Record.as_dict, records)]
    )


def write_export(path: Path, text: str) -> None:
    if path.is_file() and path.suffix != ".jsonl" and path.stat().st_size:  # it may be the log
        raise UsageError(f"{path} exists, and only a .jsonl file is ever overwritten")
    path.write_text(text, "utf-8")


def read_export(path: str | PathLike[str], codec: Codec) -> Recording:
    header, lines = _read_lines(Path(path))
    streams: dict[str, list[Record]] = defaultdict(list)
    records = []
    for line in lines:
        envelope = dict(line)
        data = envelope.pop("data")
        stream, seq = locate(envelope.pop("id"))
        payload = None if data is None else to_json(data)
        records.append(Record(stream, seq, payload=payload, _codec=codec, **envelope))
        streams[stream].append(records[-1])
    codec.read_stream = streams.__getitem__
    codec.read_record = {record.id: record for record in records}.get
    own = streams[RUN + header.run]
    if not own:
        raise UsageError(f"{path} holds no event of run {header.run}")
    return Recording(records[0], own, records[1 : records.index(own[0])])


def _read_lines(path: Path) -> tuple[_Header, list[_Line]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {describe(error)}") from None
    header, lines = None, []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip() and header:
                lines.append(_Line.model_validate(json.loads(line)))
            elif line.strip():
                header = _Header.model_validate_json(line)
        except (ValueError, RecursionError) as error:
            reason = describe(error)
            raise UsageError(
                f"{path}, line {number}, is not from `ampere export`: {reason}"
            ) from None
        if header and header.format > FORMAT:
            raise UsageError(f"{path} is in format {header.format}; upgrade Ampere to read it")
    if header is None or header.events != len(lines):
        expected = f", and its header promises {header.events}" if header else ""
        raise UsageError(
            f"{path} is not a whole exported run: it has {len(lines)} events{expected}"
        )
    return header, lines
