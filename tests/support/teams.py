"""What the tests of teams share."""

import inspect

from ampere import Runtime
from ampere.arcs import Board, Verdict
from ampere.testing import ScriptedModel

YES = Verdict(approved=True, reason="fine")
NO = Verdict(approved=False, reason="too long")


def playing(tokens=(0, 0), **roles):
    """A model that gives each role its list of replies, or else says who it is.

    A role may also be a function of the request.
    """

    async def reply(request):
        role = request.agent.partition(".")[2] or request.agent
        script = roles.get(role, f"{role} did it")
        given = script(request) if callable(script) else script
        given = await given if inspect.isawaitable(given) else given
        return given[request.step - 1] if isinstance(given, list) else given

    return ScriptedModel(reply, tokens=tokens)


def in_turn(*replies):
    """One reply for each run of a role."""
    left = list(replies)
    return lambda request: left.pop(0)


def prompts(model, role):
    """What each run of a role was first told."""
    runs = (r for r in model.requests if r.agent.endswith(f".{role}") and r.step == 1)
    return [request.messages[0].text for request in runs]


def order(model):
    return [request.agent.partition(".")[2] for request in model.requests]


async def run_arc(arc, model, goal="Write about tea", allow=(), **options):
    """Returns the run, its ticket, and how each task stands."""
    grants = arc.grants(*allow)
    async with Runtime(":memory:", agents=arc.agents, model=model, grants=grants, **options) as rt:
        run = await rt.run(arc.goal(goal))
        assert run.status != "completed" or (await rt.replay(run.id)).whole
        tickets = await Board(rt).tickets()
        tasks = await Board(rt).tasks("T1") if tickets else []
        return run, next(iter(tickets), None), {task.id: task.status for task in tasks}
