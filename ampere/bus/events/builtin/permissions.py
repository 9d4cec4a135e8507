"""Grants, revocations, and the gate's denials."""

from typing import Literal

from ampere.bus.events.base import Builtin
from ampere.bus.events.builtin.calls import (
    CallNote,
)


class PermissionGranted(Builtin):
    subject: str
    permission: str


class PermissionRevoked(Builtin):
    subject: str
    permission: str


class PermissionDenied(CallNote):
    """The gate said no: to a tool or model call, or to offering a tool at all."""

    target: str
    permission: str = ""
    reason: Literal["missing", "revoked", "spark", "budget", "error"]
    detail: str | None = None
