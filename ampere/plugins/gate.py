"""The permission gate: a pure function of what is required and what is granted."""

from collections.abc import Iterable, Mapping

from ampere.bus.builtin import PermissionDenied
from ampere.plugins.permissions import ModelAccess, Permission


def gate(
    target: str, required: Iterable[Permission], grants: Mapping[str, bool]
) -> PermissionDenied | None:
    """`None` allows. `grants` maps a permission to true if granted, and false if revoked."""
    missing = None
    try:
        for permission in required:
            granted = grants.get(name := str(permission), type(permission) is ModelAccess or None)
            if granted is False:
                return PermissionDenied(target=target, permission=name, reason="revoked")
            if granted is not True and missing is None:
                missing = PermissionDenied(target=target, permission=name, reason="missing")
    except Exception:
        return PermissionDenied(target=target, permission="", reason="error")
    return missing


def explain(denial: PermissionDenied) -> str:
    why = {
        "missing": f"needs {denial.permission}, which is not granted",
        "revoked": f"needs {denial.permission}, which is revoked",
        "error": "could not be checked, so it is denied",
    }
    return f"{denial.target} {why[denial.reason]}"
