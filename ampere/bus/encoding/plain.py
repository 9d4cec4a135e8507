"""Values as JSON that comes out the same in every process, and as a line of text."""

import json
from collections.abc import Collection, Mapping, Set
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ampere.bus.events.attachment import AttachmentMap


def plain(value: object, files: AttachmentMap, *, by_alias: bool = False) -> Any:
    data = to_jsonable_python(value, context=files, by_alias=by_alias, bytes_mode="base64")
    return with_sets_sorted(data, value)


def with_sets_sorted(data: Any, value: object) -> Any:
    """`data` is `value` as JSON, where a set came out in the order of this process's hashes."""
    if isinstance(data, dict):
        if isinstance(value, Mapping) and len(value) == len(data):
            return dict(
                zip(data, map(with_sets_sorted, data.values(), value.values()), strict=True)
            )
        return data | {
            key: with_sets_sorted(item, getattr(value, key, None))
            for key, item in data.items()
            if item and isinstance(item, dict | list)
        }
    if isinstance(data, list) and isinstance(value, Collection) and len(value) == len(data):
        items = list(map(with_sets_sorted, data, value))
        return sorted(items, key=to_json) if isinstance(value, Set) else items
    return data


def brief(value: object, length: int = 100) -> str:
    """Any value, on one line."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else line[: length - 1] + "…"
