"""Grants, revocations, and the gate's denials."""

from typing import Literal

from ampere.bus.events.base import Builtin
from ampere.bus.events.builtin.calls import (
    CallNote,
)


class PermissionGranted(Builtin):
    """An agent or a plugin was given a permission."""

    subject: str
    permission: str


class PermissionRevoked(Builtin):
    """An agent or a plugin lost a permission."""

    subject: str
    permission: str


class PermissionDenied(CallNote):
    """The gate said no: to a tool or model call, or to offering a tool at all."""

    target: str
    permission: str = ""
    reason: Literal["missing", "revoked", "spark", "budget", "error"]
    detail: str | None = None
