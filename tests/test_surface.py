"""What users' programs are written against."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest

from tests.support.shop import ROOT

PUBLIC = {
    "ampere": """Agent AmpereError Attachment Blocked Context DivergenceError Event Lesson
        LimitError Limits Memory Message ModelError NotFoundError Observation Outcome Partial
        Perception Plan Question Recollection Record Reply Run Runtime Spark StorageError Summarize
        SyncRuntime Text Thinking ToolError ToolRequest ToolUse TryAgain Usage UsageError
        UserMessage agent_tool run_sync tool""",
    "ampere.arcs": """Arc Assignment Board BoardChanged BoardTools Breakdown Goal Grade Meeting
        Probe Report Role Ticket TicketAssigned TicketMoved TicketOpened Turn Verdict""",
    "ampere.cli": """DEFAULT_DB ConfigFile Db Json ModelName command complain existing say say_json
        stop""",
    "ampere.config": "Budget Config ModelInfo Needs ProviderLimit Retention Route Webhook reading",
    "ampere.evals": "Case Evaluation Judge evaluate",
    "ampere.events": """FeedbackGiven
        KnowledgeRetracted KnowledgeStored ModelCalled ModelFailed ModelReplied
        ModelRetried PermissionDenied PermissionGranted PermissionRevoked PhaseEntered PhaseExited
        QuestionAsked QuestionClosed RunCancelled RunCompleted RunEnded RunFailed RunResumed
        RunRetried RunStarted RunWaiting TextOutput TextStreamed ToolCalled ToolFinished
        UnknownEvent""",
    "ampere.models": "Model ModelReply ModelRequest",
    "ampere.plugins": """A2A Documents Fetch FileRead FileWrite Files KnowledgeQuery LinkAccess
        Manifest Mcp McpServer ModelAccess NativeAction NetworkDomain Permission Plugin Terminal""",
    "ampere.projections": """AgentCall Denial EventNote HookCall ModelCall PersonCall Projection
        Trace""",
    "ampere.serving": "Caller create_app",
    "ampere.surfaces": """Answer Card Choice Confirmation DateTimeField Form NumberField Option
        SecretField SelectionField Slot TextField ToggleField""",
    "ampere.testing": "ManualClock ModelRequest ScriptedModel ToolCall replay",
    "ampere.ui": "JsonRoutes Page create_app serve serve_socket",
    "ampere_amplifier": "Amplifier Entry Scores score",
    "ampere_gamebrain": "GameBrain Orders WorldView",
    "ampere_meditator": "Bid Duration Hand Meditator Observer Sense",
}

EXAMPLES = [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*_plugin/*.py")]
TYPED = """
from typing import assert_type

from ampere import Agent, Context, Event, Observation, Plan, Runtime, run_sync, tool
from ampere.testing import ScriptedModel

class Asked(Event):
    order: str

class Decided(Event):
    approved: bool

class Clerk(Agent[Asked, Decided]):
    @tool(idempotent=True)
    async def look_up(self, ctx: Context[Asked, dict[str, int]], order: str) -> int:
        assert_type(ctx.trigger, Asked)
        return ctx.deps[order]

    async def plan(self, ctx: Context[Asked], observation: Observation) -> Plan[Decided]:
        assert_type(await self.look_up(ctx, "A17"), int)
        assert_type(await ctx.ask("?", Decided), Decided)
        assert_type(await ctx.step(lambda: 1.5), float)
        return Plan("yes")  # type: ignore[arg-type]

    def key(self, trigger: Decided) -> str:  # type: ignore[override]
        return ""

class Mailer(Agent[Decided, str]): ...

async def main() -> None:
    async with Runtime(agents=[Clerk()], model=ScriptedModel([])) as runtime:
        assert_type((await runtime.run(Asked(order="A17"))).output, Decided | None)
    async with Runtime(agents=[Clerk(), Mailer()], model="openai/gpt-5") as both:
        assert_type((await both.run(Decided(approved=True), Mailer())).output, str | None)

assert_type(run_sync(Clerk(), Asked(order="A17")).output, Decided | None)
"""


@pytest.mark.parametrize("module", PUBLIC)
def test_the_public_names(module):
    exported = importlib.import_module(module)
    assert sorted(exported.__all__) == sorted(PUBLIC[module].split())
    assert all(hasattr(exported, name) for name in exported.__all__)


@pytest.mark.slow
def test_the_apps_use_only_the_public_api():
    sources = [*ROOT.glob("examples/ampere_*/**/*.py")]
    assert sources
    for node in (node for path in sources for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "ampere":
            assert {name.name for name in node.names} <= {*PUBLIC[node.module].split()}
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            assert ast.unparse(node.value) in ("self", "os") or node.attr.endswith("__"), node.attr


@pytest.mark.slow
def test_a_type_checker_sees_the_real_types(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    # Strict mode reports an `ignore` that is not needed, so the two mistakes must be found.
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "typed.py", *EXAMPLES]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_class_and_function_has_a_docstring_of_its_own(module):
    members = [getattr(importlib.import_module(module), name) for name in PUBLIC[module].split()]
    # From the source, since a dataclass is given its signature as one.
    classes = [ast.parse(inspect.getsource(it)).body[0] for it in filter(inspect.isclass, members)]
    assert [tree.name for tree in classes if not ast.get_docstring(tree)] == []
    assert [it.__name__ for it in filter(inspect.isfunction, members) if not it.__doc__] == []


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_method_and_property_has_a_docstring(module):
    members = [getattr(importlib.import_module(module), name) for name in PUBLIC[module].split()]
    missing = [
        f"{kind.__name__}.{name}"
        for kind in filter(inspect.isclass, members)
        for base in kind.__mro__
        if base.__module__.startswith("ampere")
        for name, member in vars(base).items()
        if inspect.isroutine(member) or isinstance(member, property)
        if not name.startswith("_") and not inspect.getdoc(getattr(kind, name))
    ]
    assert missing == []
