"""The permission gate: a pure function of what is required and what is granted."""

from collections.abc import Iterable, Mapping

from ampere.bus.builtin import PermissionDenied
from ampere.plugins.permissions import ModelAccess, Permission


def gate(
    target: str, required: Iterable[Permission], grants: Mapping[str, bool]
) -> PermissionDenied | None:
    """`None` allows. `grants` maps a permission to true if granted, and false if revoked."""
    try:
        standing = {
            str(permission): grants.get(
                str(permission), isinstance(permission, ModelAccess) or None
            )
            for permission in required
        }
    except Exception:
        return PermissionDenied(target=target, permission="", reason="error")
    for permission, granted in standing.items():
        if granted is False:
            return PermissionDenied(target=target, permission=permission, reason="revoked")
    for permission, granted in standing.items():
        if granted is not True:
            return PermissionDenied(target=target, permission=permission, reason="missing")
    return None


def explain(denial: PermissionDenied) -> str:
    why = {
        "missing": f"needs {denial.permission}, which is not granted",
        "revoked": f"needs {denial.permission}, which is revoked",
        "error": "could not be checked, so it is denied",
    }
    return f"{denial.target} {why[denial.reason]}"
