import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ampere import Agent, DivergenceError, Runtime, Spark, ToolError, UsageError, tool
from ampere.plugins import FileRead, Files, FileWrite
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import Said, planning, run_once

PATHS = [
    *("a.md", "src/a.py", "src/deep/b.py", "src/.env", "docs/k.PEM", "src/../a.md", "src", "."),
    *("src/to_docs/k.PEM", "src/to_env", "src/new.py", "../outside.txt"),
]
PATTERNS = [
    "**",
    "*",
    "*.md",
    "**/*.py",
    "src/**",
    "src/*",
    "docs/",
    ".env",
    "*.pem",
    "../**",
    "src",
]


class Worker(Agent[Said, str]):
    """Be brief."""

    @tool
    def one(self) -> str:
        return "1"

    @tool
    def two(self) -> str:
        return "2"


def worker(*sparks, **attributes):
    return type("Worker", (Worker,), {"sparks": sparks, **attributes})()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sparks") / "project"
    for path in ("a.md", "src/a.py", "src/deep/b.py", "src/.env", "docs/k.PEM", "../outside.txt"):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path)
    (root / "src/to_docs").symlink_to(root / "docs")
    (root / "src/to_env").symlink_to(root / "src/.env")
    return root


async def access(root, sparks):
    """All that the gate allows an agent with these sparks, which holds every grant."""

    class Prober(Worker):
        async def perceive(self, ctx):
            def probe() -> list[str]:
                kinds = FileRead, FileWrite
                return [f"{k.kind} {p}" for k in kinds for p in PATHS if ctx.allows(k(p, root))]

            allowed.update(await ctx.step(probe))
            return await super().perceive(ctx)

    allowed, grants = set(), {"Prober": [FileRead("/"), FileWrite("/")]}
    Prober.sparks = sparks
    _, _, (request,) = await run_once(Prober(), ["ok"], grants=grants)
    return allowed | {tool.name for tool in request.tools}


patterns = st.lists(st.sampled_from(PATTERNS), max_size=3)
sparks = st.builds(
    Spark,
    name=st.just("some"),
    tools=st.none() | st.lists(st.sampled_from(["one", "two", "three"])),
    read=st.none() | patterns,
    write=st.none() | patterns,
    forbidden=patterns,
)


@pytest.mark.slow
@given(stack=st.lists(sparks, max_size=2), added=sparks, place=st.integers(0, 2))
def test_adding_a_spark_never_widens_access(root, stack, added, place):
    before = asyncio.run(access(root, stack))
    assert asyncio.run(access(root, [*stack[:place], added, *stack[place:]])) <= before
    assert stack or len(before) == 2 * len(PATHS) + 2


@pytest.mark.parametrize(
    ("scope", "readable"),
    [
        ({"read": ["*.md"]}, ["a.md", "src/../a.md"]),
        ({"read": ["**/*.py"]}, ["src/a.py", "src/deep/b.py", "src/new.py"]),
        (
            {"read": ["./src/"]},
            ["src/a.py", "src/deep/b.py", "src/.env", "src", "src/to_env", "src/new.py"],
        ),
        (
            {"read": ["**/*"], "forbidden": [".env", "*.pem", "deep"]},
            ["a.md", "src/a.py", "src/../a.md", "src/new.py"],
        ),
        ({"read": ["src/deep"]}, ["src/deep/b.py"]),
        *(
            ({"read": ["**/*.py"], "forbidden": [spelling]}, ["src/a.py", "src/new.py"])
            for spelling in ("/src/deep", "src/Deep/ ", "project/src/deep", "src\\deep")
        ),
        ({"read": []}, []),
    ],
)
async def test_patterns_match_real_paths(root, scope, readable):
    allowed = await access(root, [Spark("scope", **scope)])
    assert [path for path in PATHS if f"file_read {path}" in allowed] == readable


async def test_the_gate_enforces_sparks_and_the_trace_names_them(root):
    reader = Spark("reader", tools=["one", "read_file", "list_files"], read=["src/**"])
    agent = worker(reader, Spark("careful", forbidden=[".env"]), plugins=[Files(root)])
    paths = ["src/a.py", "src/to_docs/k.PEM", "src/to_env"]
    wanted = [*(ToolCall("read_file", {"path": p}) for p in paths), ToolCall("two")]
    _, trace, requests = await run_once(
        agent, [*wanted, ToolCall("list_files"), "ok"], grants={"files": [FileRead(root)]}
    )
    assert [t.name for t in requests[0].tools] == ["one", "read_file", "list_files"]
    assert [call.status for call in trace.tool_calls] == ["ok", "denied", "denied", "denied", "ok"]
    assert [denial.detail for denial in trace.denials[-3:]] == ["reader", "careful", "reader"]
    assert trace.tool_calls[-1].result == ["src/a.py", "src/deep/b.py"]
    assert trace.model_calls[-1].sparks == ["reader", "careful"]


async def test_prompts_add_up_by_phase_and_a_task_spark_ends_with_its_block(tmp_path):
    class Tasked(Worker):
        sparks = [Spark("role", "You review.", phases={"execute": "Now act."})]

        async def plan(self, ctx, observation):
            with ctx.spark(Spark("task", "Only commas.", tools=["one"])):
                return await super().plan(ctx, observation)

    model = ScriptedModel([ToolCall("one"), "ok"])
    async with Runtime(":memory:", agents=[Tasked()], model=model) as runtime:
        await runtime.export((await runtime.run(Said(text="hi"))).id, tmp_path / "run.jsonl")
    assert [(r.instructions.split("\n\n"), len(r.tools)) for r in model.requests] == [
        (["Be brief.", "You review.", "Only commas."], 1),
        (["Be brief.", "You review.", "Now act."], 2),
    ]
    assert replay(tmp_path / "run.jsonl", Tasked()).whole
    Tasked.sparks = [Spark("role", "You review.", phases={"execute": "Now act."}, tools=["one"])]
    with pytest.raises(DivergenceError, match="tools changed"):
        replay(tmp_path / "run.jsonl", Tasked())


def written(folder, body="", encode=str.encode, **header):
    path = folder / "some.spark.md"
    header = json.dumps({"id": "some", "name": "Café"} | header, ensure_ascii=False, indent=1)
    path.write_bytes(encode(f"---json\n{header}\n---\n{body}"))
    return path


def as_windows_saves_it(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


@pytest.mark.parametrize("encode", [str.encode, as_windows_saves_it])
def test_each_type_of_file_is_read(tmp_path, encode, monkeypatch):
    def load(body, **header):
        return Spark.load(written(tmp_path, body, encode, **header))

    scope = {
        "read": ["**/*"],
        "write": [],
        "forbidden": ["x"],
        "forbiddenRefs": ["sensitive-files"],
    }
    role = load(
        "Révise.", type="role", agentRole="critic", allowedTools=["a"], fileAccessScope=scope
    )
    assert (role.name, role.prompt, role.role, role.tools) == ("Café", "Révise.", "critic", ["a"])
    assert (role.read, role.write) == (["**/*"], []) and {"x", "*.pem"} < set(role.forbidden)

    body = "Always.\n## When Planning\nThink.\n```\n## When Learning\n```\n## Style\nShort."
    language = load(body, type="language")
    assert language.prompt == "Always.\n## Style\nShort."
    assert language.phases == {"plan": "## When Planning\nThink.\n```\n## When Learning\n```"}

    phase = load("Check.", type="phase", whenToUse="x", phases=["EXECUTE"], tags=["deep"])
    assert (phase.prompt, phase.phases, phase.tags) == ("", {"execute": "Check."}, ["deep"])

    monkeypatch.delenv("REPO", raising=False)
    body = "## Project Description\nA shop.\n## Project Conventions\nTabs."
    project = load(body, type="project", repositoryRoot="${env:REPO:-/srv/shop}")
    assert project.prompt == f"{body}\n\nThe repository is at /srv/shop."
    assert load("Fix it.", type="task").prompt == "Fix it."


def test_a_wrong_file_gets_all_its_faults_at_once(tmp_path):
    path = written(tmp_path, type="role", colour=1, fileAccessScope={"read": "*", "wirte": []})
    with pytest.raises(UsageError) as raised:
        Spark.load(path)
    for expected in (str(path), "agentRole", "colour: unknown key", "Scope.read", "Scope.wirte"):
        assert expected in str(raised.value)
    with pytest.raises(UsageError, match=r"colour: unknown key.*Description.*Conventions"):
        Spark.load(written(tmp_path, type="project", colour=1))
    for text, fault in (("---\nid: x\n---\n", "JSON header"), ("---json\n{,}\n---\n", "line 2")):
        path.write_text(text)
        with pytest.raises(UsageError, match=fault):
            Spark.load(path)


async def test_a_spark_is_never_lost_to_a_block_or_a_tool():
    async def plan(ctx):
        with ctx.spark(Spark("brief")):
            ctx.spark(Spark("lasting"))
        with pytest.raises(ToolError, match="works in a phase"):
            await ctx.step(lambda: ctx.spark(Spark("lost on resuming")))
        return await ctx.ask("?")

    _, trace, _ = await run_once(planning(plan), ["ok"])
    assert trace.model_calls[0].sparks == ["lasting"]
