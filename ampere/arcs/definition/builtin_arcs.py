"""The six built-in arcs, and what each of their roles is told."""

from typing import Any

from ampere.arcs.definition.role import Role

_PLANNING = "Plan the work: what is needed, in what order, and how to tell that it is done."
_CODE = "Make the change, small and whole. Say what you changed, and how you checked it."
_OPERATIONS = "Carry out the plan step by step. Stop at the first surprise, and report each step."
_RESEARCH = "Find out what is known. Keep facts apart from guesses, and say where each is from."
_TESTING = "Check the work against the goal. Try it where you can, and say what you did not try."

_INSTRUCTIONS = {
    "pm": "Turn the goal into requirements that can each be checked. Leave out what can wait.",
    "planner": _PLANNING,
    "code": _CODE,
    "engineer": _CODE,
    "remediator": "Mend what was found, the gravest first. Say what is left open, and why.",
    "executor": _OPERATIONS,
    "qa": _TESTING,
    "validator": _TESTING,
    "monitor": "Check that what was carried out is working, from evidence and not from its report.",
    "scanner": "Look for weaknesses in the material you are given. List each with its place.",
    "analyst": "Weigh the material: what matters most, what follows from it, and what is unsure.",
    "writer": "Write the piece itself, in full and plainly, from the work before you.",
    "critic": "Judge the argument: look for claims without support, gaps and errors.",
    "editor": "Judge whether the piece is true, clear and ready for its readers.",
}
_VERDICT = "Approve only if the goal is met. If not, say exactly what must change."

_READER, _BUILDER = ["files", "board"], ["files", "terminal", "board"]
_ARCS = {
    "startup-saas": ("Specify a feature, build it and test it", "pm code qa"),
    "devops-pipeline": ("Plan an operation, carry it out and watch it", "planner executor monitor"),
    "research-paper": ("Survey a subject, write it up and review it", "scholar writer critic"),
    "data-pipeline": ("Study data, transform it and validate it", "analyst engineer validator"),
    "security-audit": ("Find weaknesses, rank them and mend them", "scanner analyst remediator"),
    "content-creation": ("Research a piece, write it and edit it", "researcher writer editor"),
}
_CHECKS = ("qa", "monitor", "critic", "validator", "editor")
_BUILDERS = ("code", "qa", "executor", "monitor", "engineer", "validator", "scanner", "remediator")

NAMES = tuple(_ARCS)


def instructions_for(role: Role) -> str:
    """A role that is neither described nor familiar does research, or checks if it is a check."""
    usual = _INSTRUCTIONS.get(role.role.casefold(), _TESTING if role.verdict else _RESEARCH)
    parts = [f"Your role is {role.role}.", role.instructions or usual, _VERDICT * role.verdict]
    return " ".join(filter(None, parts))


def written(name: str) -> dict[str, Any]:
    """A built-in arc, as its file would have it."""
    description, roles = _ARCS[name]
    agents = [
        {
            "role": role,
            "plugins": _BUILDER if role in _BUILDERS else _READER,
            "verdict": role in _CHECKS,
        }
        for role in roles.split()
    ]
    return {"name": name, "description": description, "agents": agents}
