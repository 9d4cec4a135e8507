"""Teams at work: who is told what, in which order, and what counts as success."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ampere import Agent, Plan, Runtime, Spark, UsageError
from ampere.arcs import Arc, Assignment, Board, Breakdown, Role, Verdict
from ampere.config import Budget, Config, ModelInfo, Route
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import Echo, needs_sandbox, stored_bytes, until
from tests.support.teams import NO, YES, in_turn, order, playing, prompts, run_arc

REVIEWED = [Role("writer"), Role("critic", verdict=True, returns_to="writer", max_rounds=3)]
FANNED = [Role("split"), Role("work", for_each="split", max_parts=500), Role("join")]


def parts(count):
    return Breakdown(summary="by leaf", parts=[f"leaf {n}" for n in range(count)])


def echo_part(request):
    return "brewed " + request.messages[0].text.partition("## Your part\n")[2]


async def test_each_role_gets_the_goal_the_project_and_all_work_before_it(tmp_path):
    (tmp_path / "AGENTS.md").write_text("\ufeffSpell it colour.")
    (tmp_path / "secret").write_text("hunter2")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/README.md").symlink_to(tmp_path / "secret")
    model = playing(critic=YES)
    run, ticket, tasks = await run_arc(Arc.load("research-paper", tmp_path), model)
    assert order(model) == ["scholar", "writer", "critic"]
    assert prompts(model, "critic") == [
        "## About the project\nSpell it colour.\n\n## The team's goal (ticket T1)\nWrite about tea"
        "\n\n## From scholar\nscholar did it\n\n## From writer\nwriter did it"
    ]
    assert (run.output.success, run.output.result) == (True, "writer did it")
    assert (ticket.status, ticket.thread, ticket.live) == ("done", "resolved", False)
    assert tasks == dict.fromkeys(order(model), "completed")
    await run_arc(Arc.load("research-paper", tmp_path / "project"), model)
    assert not any("hunter2" in prompt for prompt in prompts(model, "scholar"))


@pytest.mark.parametrize(
    "name",
    [
        "startup-saas",
        "devops-pipeline",
        "research-paper",
        "data-pipeline",
        "security-audit",
        "content-creation",
    ],
)
async def test_a_built_in_arc_runs(name):
    arc = Arc.load(name)
    model = ScriptedModel(lambda request: YES if request.output.schema else "done")
    run, _, _ = await run_arc(arc, model, allow=["board"])
    assert order(model) == [role.role for role in arc.roles] and len(arc.roles) == 3
    assert run.output.success is (None if name == "security-audit" else True)


async def test_a_roles_name_decides_nothing_and_without_a_check_success_is_unknown():
    run, ticket, _ = await run_arc(Arc("a", [Role("code"), Role("qa")]), playing(qa="PASSED"))
    assert (run.status, run.output.success, ticket.status) == ("completed", None, "in_review")


async def test_a_rejection_sends_the_work_back_with_the_reason():
    model = playing(writer=in_turn("first draft", "second draft"), critic=in_turn(NO, YES))
    run, _, tasks = await run_arc(Arc("a", [*REVIEWED, Role("printer")]), model)
    assert order(model) == ["writer", "critic", "writer", "critic", "printer"]
    assert "first draft" in (again := prompts(model, "writer")[1]) and "critic: too long" in again
    assert "first draft" not in prompts(model, "printer")[0]
    assert [(check.passed, check.round) for check in run.output.checks] == [(True, 2)]
    assert tasks == dict.fromkeys(["writer", "writer#2", "critic#2", "printer"], "completed") | {
        "critic": "failed"
    }


async def test_a_review_loop_ends_at_its_bound_and_what_depends_on_it_is_not_done():
    model = playing(critic=NO)
    run, ticket, tasks = await run_arc(Arc("a", [*REVIEWED, Role("printer")]), model)
    assert order(model) == ["writer", "critic"] * 3
    assert (run.status, run.output.success, tasks["printer"]) == ("completed", False, "deferred")
    assert (ticket.status, ticket.reason) == ("blocked", "critic failed: too long")


async def test_parallel_roles_work_at_once_and_their_checks_come_after():
    together = asyncio.Barrier(2)

    async def meet(request):
        await together.wait()
        return f"by {request.agent}"

    roles = [Role("judge", verdict=True), Role("left"), Role("right")]
    model = playing(left=meet, right=meet, judge=YES)
    run, _, _ = await run_arc(Arc("a", roles, orchestration="parallel"), model)
    assert run.output.success and "From" not in prompts(model, "right")[0]
    assert "by a.left" in (judged := prompts(model, "judge")[0]) and "by a.right" in judged


async def test_a_sequence_may_repeat_a_role_and_leave_one_out():
    model, roles = playing(), [Role("a"), Role("b"), Role("c")]
    _, _, tasks = await run_arc(Arc("x", roles, order=["b", "A", "b"]), model)
    assert order(model) == ["b", "a", "b"] and [*tasks] == ["b", "a", "b#2"]


@pytest.mark.slow
@given(st.data())
def test_any_graph_ends_and_takes_each_role_only_after_what_it_needs(data):
    names, roles, before = [f"r{n}" for n in range(data.draw(st.integers(1, 6)))], [], {}
    for number, name in enumerate(names):
        after = data.draw(st.lists(st.sampled_from(names[:number]), unique=True)) if number else []
        before[name] = {*after}.union(*(before[other] for other in after))
        back = data.draw(st.none() | st.sampled_from(sorted(before[name]))) if after else None
        loop = {"verdict": True, "returns_to": back, "max_rounds": 2} if back else {}
        roles.append(Role(name, after=after, **loop))
    verdicts = {
        r.role: in_turn(*data.draw(st.lists(st.sampled_from([YES, NO]), min_size=7, max_size=7)))
        for r in roles
        if r.verdict
    }
    model, arc = playing(**verdicts), Arc("g", roles[::-1], orchestration="graph")
    run, ticket, tasks = asyncio.run(run_arc(arc, model))
    for name in names:
        for prompt in prompts(model, name):
            assert {n for n in names if f"## From {n}\n" in prompt} - {name} == before[name]
    assert {*tasks.values()} <= {"completed", "failed", "deferred"}
    passed = {check.role for check in run.output.checks if check.passed}
    assert run.output.success == (passed == {*verdicts} if verdicts else None)
    assert (ticket.status == "done") == bool(run.output.success)
    assert run.output.success is False or {*order(model)} == {*names}


async def test_a_fan_out_gives_each_part_its_own_run_and_the_join_gets_them_in_order():
    roles = [*FANNED[:2], Role("taste", for_each="split", verdict=True), Role("join")]
    model = playing(split=parts(3), work=echo_part, taste=YES)
    run, _, tasks = await run_arc(Arc("a", roles), model)
    assert [work.text for work in run.output.work if work.role == "work"] == [
        f"brewed leaf {n}" for n in range(3)
    ]
    assert [prompt.count("brewed") for prompt in prompts(model, "taste")] == [1, 1, 1]
    assert prompts(model, "join")[0].count("brewed") == 3
    assert tasks["work/3"] == tasks["work"] == "completed" and run.output.success


@pytest.mark.slow
async def test_a_fan_out_stores_bytes_in_proportion_to_its_parts(tmp_path):
    async def stored(count):
        arc, db = Arc("a", FANNED), tmp_path / f"{count}.db"
        async with Runtime(db, agents=arc.agents, model=playing(split=parts(count))) as runtime:
            assert (await runtime.run(arc.goal("Sort the tea"))).status == "completed"
            return sum([len(record.payload) async for record in runtime.events()])

    assert await stored(200) < 10.5 * await stored(20)
    assert b"leaf 199" in stored_bytes(tmp_path / "200.db")


async def test_too_many_parts_are_refused_before_any_is_begun():
    model = playing(split=parts(501))
    run, _, _ = await run_arc(Arc("a", FANNED), model)
    assert "501 parts; maxParts of work is 500" in run.reason and order(model) == ["split"]


async def test_a_member_that_fails_fails_the_run_and_the_board_says_so():
    model = playing(writer=RuntimeError("out of ink"))
    run, ticket, tasks = await run_arc(Arc.load("research-paper"), model)
    assert run.status == "failed" and "research-paper.writer failed" in run.reason
    assert tasks == {"scholar": "completed", "writer": "failed", "critic": "deferred"}
    assert ticket.status == "blocked" and "out of ink" in ticket.reason


class Counter(Agent[Assignment, Verdict]):
    async def plan(self, ctx, observation):
        words = len(ctx.trigger.work[-1].text.split())
        return Plan(
            Verdict(approved=words <= 2, reason=f"{words} words; {ctx.trigger.instructions}")
        )


@pytest.mark.parametrize("counter", [Counter, Counter()])
async def test_an_agent_of_ones_own_plays_a_role(counter):
    check = Role("count", "be brief", agent=counter, verdict=True, returns_to="poet", max_rounds=2)
    model = playing(poet=in_turn("tea is very hot", "hot tea"))
    run, _, _ = await run_arc(Arc("a", [Role("poet"), check]), model)
    assert (run.output.success, run.output.result) == (True, "hot tea")
    assert "4 words; be brief" in prompts(model, "poet")[1] and counter.name == "Counter"


async def test_sparks_stack_on_the_role_and_the_higher_floor_applies(tmp_path):
    (tmp_path / ".ampere/sparks").mkdir(parents=True)
    header = '{"type": "language", "id": "x", "name": "Language:Latin"}'
    (tmp_path / ".ampere/sparks/latin.spark.md").write_text(f"---json\n{header}\n---\nDecline it.")
    sparks = ["Latin", "oolong", Spark("Terse", "Be terse.")]
    roles = [Role("low", "Go low.", sparks=sparks, minimum_rung=0), Role("high", minimum_rung=3)]
    arc = Arc("a", roles, minimum_rung=2, project=tmp_path)
    models = {grade: ScriptedModel(["ok"], name=f"grade {grade}") for grade in (1, 2, 3)}
    grades = {model.name: ModelInfo(quality=grade) for grade, model in models.items()}
    await run_arc(arc, [*models.values()], config=Config(models=grades))
    assert [order(model) for model in models.values()] == [[], ["low"], ["high"]]
    told = models[2].requests[0].instructions
    assert told.endswith(
        "Go low.\n\nDecline it.\n\nBring to this what you know of oolong.\n\nBe terse."
    )
    run, _, _ = await run_arc(arc, models[2], config=Config(models=grades))
    assert "has quality 2, and the floor is 3" in run.reason


async def test_a_route_matches_a_role():
    usual, strict = playing(), playing(critic=YES)
    await run_arc(
        Arc("a", REVIEWED), usual, config=Config(routes=[Route(role="critic", model=strict)])
    )
    assert (order(usual), order(strict)) == (["writer"], ["critic"])


async def test_one_budget_covers_the_team_and_one_trace_shows_who_spent_it():
    arc = Arc("a", FANNED, budget=Budget(calls=6, per="run"))
    model = playing((10, 1), split=in_turn(parts(20), parts(4)))
    async with Runtime(":memory:", agents=arc.agents, model=model) as runtime:
        assert "over budget" in (await runtime.run(arc.goal("Sort all tea"))).reason
        assert len(model.requests) == 6
        trace = await runtime.trace((await runtime.run(arc.goal("Sort some tea"))).id)
    assert [(s.agent, s.phase, s.calls, s.usage.input_tokens) for s in trace.team] == [
        ("a.split", "plan", 1, 10),
        ("a.work", "plan", 4, 40),
        ("a.join", "plan", 1, 10),
    ]


async def test_what_a_team_learned_reaches_the_next_similar_goal():
    arc, model = Arc("a", [Role("writer"), Role("critic", verdict=True)]), playing(critic=NO)
    async with Runtime(":memory:", agents=arc.agents, model=model) as runtime:
        for goal in ("Describe oolong", "Describe oolong again"):
            await runtime.run(arc.goal(goal))
    assert ["critic failed: too long" in p for p in prompts(model, "writer")] == [False, True]


async def test_a_goal_wakes_only_its_own_arc():
    first, second, model = Arc("a", [Role("x")]), Arc("b", [Role("y")]), playing()
    async with Runtime(":memory:", agents=[*first.agents, *second.agents], model=model) as runtime:
        await runtime.run(second.goal("Brew"))
        await runtime.idle()
    assert order(model) == ["y"]


async def test_cancelling_an_arc_leaves_nothing_running_or_open():
    inside = []

    async def hang(request):
        inside.append(request.run)
        try:
            await asyncio.Future()
        finally:
            inside.remove(request.run)

    arc, model = Arc("a", FANNED), playing(split=parts(150), work=hang)
    async with Runtime(":memory:", agents=arc.agents, model=model) as runtime:
        await runtime.publish(arc.goal("Sort the tea"))
        await until(lambda: len(inside) == 150)
        (ticket,) = await Board(runtime).tickets()
        await runtime.cancel(ticket.run, "enough")
        assert inside == []
        assert {run.status for run in await runtime.runs(limit=None)} == {"completed", "cancelled"}
        assert {t.status for t in await Board(runtime).tasks("T1")} == {"completed", "deferred"}
        assert (await Board(runtime).get("T1")).reason == "its run was cancelled: enough"


async def test_an_arc_replays_from_a_file_with_no_model_or_project(tmp_path):
    (tmp_path / "README.md").write_text("A tea shop.")
    arc, model = Arc("a", REVIEWED, project=tmp_path), playing(critic=in_turn(NO, YES))
    async with Runtime(":memory:", agents=arc.agents, model=model) as runtime:
        run = await runtime.run(arc.goal("Write"))
        await runtime.export(run.id, tmp_path / "run.jsonl")
    replayed = replay(tmp_path / "run.jsonl", Arc("a", REVIEWED).agents)
    assert (replayed.whole, replayed.runs, replayed.output) == (True, 5, run.output)


async def test_a_check_that_is_spent_is_not_revived_by_another():
    checks = [
        Role(n, verdict=True, returns_to="code", max_rounds=r) for n, r in (("lint", 2), ("qa", 5))
    ]
    model = playing(lint=NO, qa=NO)
    run, _, _ = await run_arc(Arc("a", [Role("code"), *checks], orchestration="parallel"), model)
    assert order(model).count("code") == 2 and run.output.success is False


async def test_a_role_splits_only_on_the_turn_that_is_fanned_out_over():
    model = playing(split=in_turn(parts(2), "all sorted"))
    run, _, _ = await run_arc(Arc("a", FANNED[:2], order=["split", "work", "split"]), model)
    assert run.output.result == "all sorted" and model.requests[-1].output.is_text


async def test_after_a_new_split_no_part_is_shown_anothers_work_as_its_own():
    loops = [Role(f"to {n}", verdict=True, returns_to=n, max_rounds=2) for n in ("split", "work")]
    splits = in_turn(*(Breakdown(summary="", parts=[part]) for part in ("left", "right")))
    verdicts = {role.role: in_turn(NO, YES) for role in loops}
    model = playing(split=splits, work=echo_part, **verdicts)
    await run_arc(Arc("a", [*FANNED[:2], *loops], orchestration="parallel"), model)
    assert "brewed" not in prompts(model, "work")[1]


async def test_a_goal_is_never_judged_by_another_edition_of_its_arc(db):
    lenient, strict, model = Arc("a", REVIEWED[:1]), Arc("a", REVIEWED), playing()
    async with Runtime(db, agents=lenient.agents, model=model) as runtime:
        assert "another edition of a" in (await runtime.run(strict.goal("Write"))).reason
        assert (await runtime.run(Arc("a", REVIEWED[:1]).goal("Write"))).status == "completed"


async def test_a_run_waits_if_its_arc_has_gained_a_role_and_a_fork_leaves_the_board_alone(db):
    model = playing(writer=lambda _: asyncio.Future())
    async with Runtime(db, agents=(arc := Arc("a", REVIEWED[:1])).agents, model=model) as runtime:
        await runtime.publish(arc.goal("Write"))
        await until(lambda: model.requests)
    async with Runtime(db, agents=Arc("a", REVIEWED).agents, model=playing()) as runtime:
        await runtime.idle()
        (run,) = await runtime.runs(agent="a")
        assert "the arc now has writer, critic" in run.reason and "fork" not in run.reason
        assert "a fork cannot change the board" in (await runtime.fork(run.id)).reason
        assert len(await Board(runtime).tickets()) == 1


def checked_by(command, tmp_path, **options):
    check = Role("test", command=command, returns_to="code", max_rounds=2)
    return Arc("a", [Role("code", plugins=["files"]), check], project=tmp_path, **options)


@needs_sandbox
async def test_a_commands_exit_status_decides_whatever_the_model_claims(tmp_path):
    arc = checked_by("echo looking; test -f tea", tmp_path)
    model = playing(code="All tests pass.")
    run, _, _ = await run_arc(arc, model, allow=["files", "terminal"])
    assert run.output.success is False
    assert "Exit status 1 from `echo looking; test -f tea`\nlooking" in prompts(model, "code")[1]
    model = playing(code=[ToolCall("write_file", {"path": "tea", "text": ""}), "I failed."])
    assert (await run_arc(arc, model, allow=["terminal"]))[0].output.success is False
    assert (await run_arc(arc, model, allow=["files", "terminal"]))[0].output.success is True


@pytest.mark.slow
@needs_sandbox
async def test_a_command_that_never_ends_is_a_failed_check(tmp_path):
    arc = checked_by("sleep 600", tmp_path, command_seconds=1.5)
    run, _, _ = await run_arc(arc, playing(), allow=["terminal"])
    assert run.output.success is False and "stopped after 1.5 s" in run.output.checks[0].detail


async def test_a_check_that_could_not_run_stops_the_arc_before_any_model(tmp_path):
    model = playing()
    run, ticket, _ = await run_arc(checked_by("true", tmp_path), model, allow=["files"])
    assert "--allow terminal" in run.reason and (model.requests, ticket) == ([], None)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (
            lambda: Arc("a", REVIEWED, order=["writer", "editor"]),
            "order names the unknown role 'editor'",
        ),
        (lambda: Arc("a", [Role("x"), Role("X")]), "X is declared twice"),
        (lambda: Role("x", verdict=True, returns_to="y"), "x → y is a cycle without a bound"),
        (
            lambda: Arc("a", [Role("x", after="y"), Role("y", after="x")], orchestration="graph"),
            "x → y → x is a cycle without a bound",
        ),
        (lambda: Arc("a", [Role("x", after="x")], orchestration="graph"), "x → x is a cycle"),
        (lambda: Arc("a", [Role("x"), Role("y", after="x")]), "needs the orchestration graph"),
        (
            lambda: Arc("a", [Role("x"), Role("qa", verdict=True)], orchestration="graph"),
            "see no work",
        ),
        (lambda: Arc("a", REVIEWED[::-1]), "writer, which does not come before it"),
        (lambda: Arc("a", REVIEWED, order=["critic"]), "writer, which order leaves out"),
        (lambda: Arc("a", [Role("x", for_each="z")]), "forEach of x names the unknown role"),
        (lambda: Arc("a", [Role("x")], orchestration="parallel", order=["x", "x"]), "x twice"),
        (lambda: Role("x", returns_to="y", max_rounds=2), "needs a verdict or a command"),
        (lambda: Role("x", command="true", verdict=True), "x is a command"),
        (lambda: Arc("a", [Role("x", agent=Echo)]), "Echo cannot play x"),
        (lambda: Arc("a", [Role("x", agent=Counter), Role("y", for_each="x")]), "no Breakdown"),
        (lambda: Arc("a", [Role("x", plugins=["filez"])]), "unknown plugin 'filez'"),
        (lambda: Arc("a", REVIEWED, budget=Budget(calls=1, per="day")), "is per run"),
        (lambda: Arc("a", REVIEWED).goal(" \n"), "the goal is empty"),
        (lambda: Arc("a", REVIEWED).grants("root"), "not 'root'"),
    ],
)
def test_a_wrong_arc_is_refused_by_name(make, reason):
    with pytest.raises(UsageError, match=reason):
        make()
