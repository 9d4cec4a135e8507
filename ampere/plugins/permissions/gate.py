"""The permission gate: a pure function of what is required, granted and left by sparks."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ampere.bus.events.builtin import PermissionDenied
from ampere.errors import ToolError, describe
from ampere.plugins.permissions.bounds import Bounds
from ampere.plugins.permissions.kinds import Derived, FileAccess, Permission

# Configuring a model, or being an agent, is grant enough.
_IMPLIED = ("model:", "knowledge_query:agent", "knowledge_query:key")


class Denied(ToolError):
    def __init__(self, denial: PermissionDenied) -> None:
        super().__init__(explain(denial))
        self.denial = denial


def gate(
    target: str,
    required: Iterable[Permission | Derived],
    grants: Mapping[str, bool],
    bounds: Sequence[Bounds] = (),
) -> PermissionDenied | None:
    """`None` allows. `grants` maps a permission to true if granted, and false if revoked."""
    denial = None
    try:
        for permission in required:
            granted = standing(permission, grants)
            if granted is False:
                return PermissionDenied(target=target, permission=str(permission), reason="revoked")
            if granted is None and denial is None:
                denial = PermissionDenied(
                    target=target, permission=str(permission), reason="missing"
                )
            for spark in bounds:
                if isinstance(permission, FileAccess) and not spark.allow_path(permission):
                    denial = denial or narrowed(target, spark, str(permission))
    except Exception as error:
        return PermissionDenied(target=target, reason="error", detail=describe(error))
    return denial


def standing(permission: Permission | Derived, grants: Mapping[str, bool]) -> bool | None:
    """True if held, false if revoked, and `None` if never granted."""
    if isinstance(permission, Derived):  # until its arguments are known, any of its kind may do
        kind = f"{permission.kind.kind}:"
        return any(held for name, held in grants.items() if name.startswith(kind)) or None
    names = _covering_grants(permission)
    if isinstance(permission, FileAccess) and permission.is_folder:
        inside = names[0].removesuffix("/") + "/"
        if any(not held for name, held in grants.items() if name.startswith(inside)):
            return False
    found = [grants[name] for name in names if name in grants]
    if found:
        return all(found)
    return names[0].startswith(_IMPLIED[0]) or names[0] in _IMPLIED or None


def _covering_grants(permission: Permission) -> list[str]:
    if not isinstance(permission, FileAccess):
        return [str(permission)]
    places = permission.value, *Path(permission.value).parents
    return [f"{permission.kind}:{place}" for place in places]


def narrowed(target: str, spark: Bounds, permission: str = "") -> PermissionDenied:
    return PermissionDenied(target=target, permission=permission, reason="spark", detail=spark.name)


def explain(denial: PermissionDenied) -> str:
    needs = f"needs {denial.permission}, which " if denial.permission else ""
    why = {
        "missing": f"{needs}is not granted",
        "revoked": f"{needs}is revoked",
        "spark": f"{needs}is ruled out by the spark {denial.detail}",
        "budget": f"is over budget: {denial.detail}",
        "error": f"is denied: {denial.detail}",
    }
    return f"{denial.target} {why[denial.reason]}"
