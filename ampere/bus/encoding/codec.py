"""Events to payload bytes and back, within the limits."""

import logging
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import accumulate
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from ampere.bus.encoding.api_keys import HIDDEN, ApiKeys
from ampere.bus.encoding.record import ATTACHMENT, Record
from ampere.bus.encoding.registry import Registry
from ampere.bus.events.attachment import AttachmentMap, AttachmentSources
from ampere.bus.events.base import Builtin, Event, UnknownEvent
from ampere.bus.events.builtin import AttachmentStored
from ampere.errors import LimitError, StorageError, UsageError, describe
from ampere.limits import Limits

logger = logging.getLogger("ampere")

_MASKED = b'"**********"'  # how pydantic writes a SecretStr
_STRINGS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Codec:
    def __init__(self, types: Iterable[type[Event]], limits: Limits) -> None:
        self.registry = Registry(types)
        self.limits = limits
        self.keys = ApiKeys()
        self._warned: set[tuple[str, str]] = set()
        # Set by whoever holds the records: the log, or an exported file.
        self.read_stream: Callable[[str], list[Record]] = lambda _: []
        self.read_record: Callable[[str], Record | None] = lambda _: None

    def to_record(
        self,
        event: Event,
        stream: str,
        seq: int,
        time: datetime,
        attached: AttachmentMap,
        **more: Any,
    ) -> Record:
        """Encode `event`, and collect its attachments in `attached`."""
        kind = type(event)
        payload = self.encode(event, attached)
        hidden = self.keys.hide_bytes(payload)
        name, version = kind.__wire_name__, kind.__schema_version__
        if hidden != payload:
            more["hidden"] = True
            self._warn_of_hiding(name, payload)
        if hidden != payload or not isinstance(event, Builtin):
            # Readers now must get what readers will get after a restart.
            self.registry.add(kind)
            try:
                given, event = event, self.decode(name, version, hidden, attached)
            except StorageError as error:
                raise UsageError(f"{name} would not read back: {error}") from None
            if _MASKED in payload and given != event:
                raise UsageError(f"{name} has a secret field, and no secret is ever stored")
        return Record(stream, seq, name, version, time, hidden, self, event, **more)

    def _warn_of_hiding(self, event: str, payload: bytes) -> None:
        for setting in self.keys.names_in(payload):
            if (setting, event) not in self._warned:
                self._warned.add((setting, event))
                logger.warning(
                    "the value of %s is in an event of type %s, whose readers get %s in its place; "
                    "if it is an ordinary word, choose another",
                    *(setting, event, HIDDEN),
                )

    def attachment_records(self, attached: AttachmentMap, time: datetime) -> list[Record]:
        name = AttachmentStored.__wire_name__
        payloads = {
            digest: AttachmentStored(data=attachment.data).model_dump_json().encode()
            for digest, attachment in attached.items()
        }
        return [Record(ATTACHMENT + d, 1, name, 1, time, p, self) for d, p in payloads.items()]

    def encode(self, event: Event, attached: AttachmentMap) -> bytes:
        name, limits = type(event).__wire_name__, self.limits
        found = AttachmentMap()
        try:
            payload = event.__pydantic_serializer__.to_json(
                event,
                context=found,
                by_alias=False,
                round_trip=True,
                exclude_none=isinstance(event, Builtin),
            )
        except PydanticSerializationError as error:
            if "depth exceeded" in str(error):
                raise self._too_deep(name) from None
            raise UsageError(f"{name} cannot be stored as JSON: {error}") from None
        if len(payload) > limits.event_bytes:
            raise LimitError(
                f"{name} takes {len(payload):,} bytes; Limits.event_bytes is {limits.event_bytes:,}"
            )
        if _nests_deeper(payload, limits.nesting):
            raise self._too_deep(name)
        for digest, attachment in found.items():
            if len(attachment.data) > limits.attachment_bytes:
                raise LimitError(
                    f"an attachment of {name} takes {len(attachment.data):,} bytes; "
                    f"Limits.attachment_bytes is {limits.attachment_bytes:,}"
                )
            attached[digest] = attachment
        return payload

    def decode(
        self, name: str, version: int, payload: bytes | None, attached: AttachmentMap | None = None
    ) -> Event:
        kind = self.registry.get(name)
        if kind is None or payload is None:
            data = None if payload is None else from_json(payload)
            return UnknownEvent.model_construct(type=name, data=data)
        if version > kind.__schema_version__:
            raise StorageError(
                f"the log holds version {version} of {name}, "
                f"and this code knows only version {kind.__schema_version__}"
            )
        if version < kind.__schema_version__:
            data = from_json(payload)
            for step in range(version, kind.__schema_version__):
                data = kind.upcast(data, step)
            payload = to_json(data)
        sources = (
            AttachmentSources(lambda d: attached[d].data)
            if attached
            else AttachmentSources(self._attachment)
        )
        try:
            return kind.model_validate_json(payload, extra="ignore", context=sources)
        except ValidationError as error:
            raise StorageError(
                f"a stored {name} does not fit its class: {describe(error)}; "
                "a changed class needs a new version and `upcast`"
            ) from None

    def _attachment(self, digest: str) -> bytes:
        stored = self.read_stream(ATTACHMENT + digest)
        return stored[-1].expect(AttachmentStored).data if stored and stored[-1].payload else b""

    def _too_deep(self, name: str) -> LimitError:
        return LimitError(f"{name} is nested too deeply; Limits.nesting is {self.limits.nesting}")


def _nests_deeper(payload: bytes, limit: int) -> bool:
    if len(payload) <= 2 * limit or payload.count(b"{") + payload.count(b"[") <= limit:
        return False
    brackets = _STRINGS.sub(b"", payload).translate(None, _NOT_BRACKETS)
    return any(depth > limit for depth in accumulate(1 if b in b"[{" else -1 for b in brackets))
