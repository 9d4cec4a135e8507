"""Whatever a tool returns, as JSON values."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python

from ampere.bus.events.attachment import AttachmentMap
from ampere.errors import LimitError


def as_json(value: object, files: AttachmentMap) -> Any:
    """Raises if the value says nothing of itself, as a bare `object` or a lock does."""
    return to_jsonable_python(value, context=files, bytes_mode="base64", fallback=_simpler)


def _simpler(value: Any) -> Any:
    """By what it can do, so that neither numpy nor pandas need be imported."""
    if hasattr(value, "reset_index"):  # a missing time has no JSON form
        value = value.astype(object).where(value.notna(), None)
    if hasattr(value, "columns") and hasattr(value, "reset_index"):
        is_numbered = value.index.names == [None] and value.index.dtype.kind == "i"
        return (value if is_numbered else value.reset_index()).to_dict("records")
    if hasattr(value, "dtype") and not hasattr(value, "keys") and hasattr(value, "tolist"):
        plainer = {"M": str, "m": str, "g": float}.get(getattr(value.dtype, "char", ""))
        return (value.astype(plainer) if plainer else value).tolist()
    for method in ("to_dicts", "to_dict", "_asdict"):
        if callable(convert := getattr(value, method, None)):
            return convert()
    if callable(getattr(value, "keys", None)):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    if not any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
        fields = {name: getattr(value, name) for name in slots if hasattr(value, name)}
        fields |= getattr(value, "__dict__", {})
        if public := {name: item for name, item in fields.items() if not name.startswith("_")}:
            return public
    if " at 0x" in (text := str(value)):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return text


class Collector:
    """Gathers what a generator yields. One that never ends must not fill the memory."""

    def __init__(self, files: AttachmentMap, most_bytes: int) -> None:
        self.items: list[object] = []
        self._files = files
        self._most_bytes = most_bytes
        self._bytes = 0

    def add(self, item: object) -> None:
        """As JSON at once, since the generator may go on to change it."""
        self.items.append(kept := item if isinstance(item, str) else as_json(item, self._files))
        self._bytes += len(str(kept)) + 1
        if self._bytes > self._most_bytes:
            raise LimitError(f"it yields too much; Limits.event_bytes is {self._most_bytes:,}")
