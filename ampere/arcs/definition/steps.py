"""Turns an orchestration into steps, each of which knows what comes before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from ampere.arcs.definition.role import Role
from ampere.errors import UsageError

Orchestration = Literal["sequential", "parallel", "graph"]


@dataclass(eq=False)
class Step:
    """One turn of a role. `before` is all that it waits for, however far back, in order."""

    role: Role
    after: list["Step"] = field(default_factory=list)
    before: list["Step"] = field(default_factory=list)
    source: "Step | None" = None  # whose parts it fans out over
    returns_to: "Step | None" = None
    splits: bool = False

    @property
    def wants(self) -> str:
        return "verdict" if self.role.verdict else "breakdown" if self.splits else "text"


def steps_of(
    roles: Sequence[Role], orchestration: Orchestration, order: Sequence[str]
) -> list[Step]:
    """In an order in which they could be taken."""
    known: dict[str, Role] = {}
    for role in roles:
        if known.setdefault(role.role.casefold(), role) is not role:
            raise UsageError(f"the role {role.role} is declared twice")

    def find(name: str, where: str) -> Role:
        if name.casefold() not in known:
            names = ", ".join(role.role for role in roles)
            raise UsageError(f"{where} names the unknown role {name!r}; the roles are {names}")
        return known[name.casefold()]

    steps = [Step(role) for role in [find(name, "order") for name in order] or roles]

    def turn_of(name: str, key: str, asking: Step) -> Step:
        role, where = find(name, f"{key} of {asking.role.role}"), steps.index(asking)
        # In a sequence a role may have several turns, and then the one just before is meant.
        for step in [*reversed(steps[:where]), *steps[where:]]:
            if step.role is role:
                return step
        raise UsageError(f"{key} of {asking.role.role} names {name}, which order leaves out")

    for number, step in enumerate(steps):
        role = step.role
        if orchestration != "sequential" and any(s.role is role for s in steps[:number]):
            raise UsageError(f"order has {role.role} twice, which only a sequential arc can")
        if role.after and orchestration != "graph":
            raise UsageError(f"{role.role} has `after`, which needs the orchestration graph")
        step.after = {
            "sequential": steps[:number][-1:],
            "parallel": [other for other in steps if role.is_check and not other.role.is_check],
            "graph": [turn_of(name, "after", step) for name in role.after],
        }[orchestration]
        if role.for_each:
            step.source = _splitting(turn_of(role.for_each, "forEach", step), role)
            step.after += [step.source]
        if role.returns_to:
            step.returns_to = turn_of(role.returns_to, "returnsTo", step)
    _refuse_blind_checks(steps)
    return _sorted(steps)


def _refuse_blind_checks(steps: Sequence[Step]) -> None:
    """One that comes first, and that nothing waits for, would pass judgement on no work."""
    for step in steps:
        is_apart = not (step.after or any(step in other.after for other in steps))
        if step.role.is_check and is_apart and not all(other.role.is_check for other in steps):
            raise UsageError(
                f"the check {step.role.role} would see no work; say what it is `after`"
            )


def _splitting(source: Step, wanted_by: Role) -> Step:
    if source.role.is_check or source.role.for_each:
        raise UsageError(
            f"forEach of {wanted_by.role} names {source.role.role}, "
            "but a check or a fan-out cannot split the work"
        )
    source.splits = True
    return source


def _sorted(steps: Sequence[Step]) -> list[Step]:
    try:
        ordered = list(TopologicalSorter({step: step.after for step in steps}).static_order())
    except CycleError as error:
        cycle = " → ".join(step.role.role for step in error.args[1])
        raise UsageError(
            f"{cycle} is a cycle without a bound; a loop is a check with returnsTo and maxRounds"
        ) from None
    for step in ordered:
        implied = {earlier for direct in step.after for earlier in direct.before}
        step.after = [other for other in ordered if other in step.after and other not in implied]
        step.before = [other for other in ordered if other in implied or other in step.after]
        if step.returns_to and step.returns_to not in step.before:
            raise UsageError(
                f"{step.role.role} returnsTo {step.role.returns_to}, which does not come before it"
            )
    return ordered
