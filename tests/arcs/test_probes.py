"""Grading arcs, live and on recorded replies."""

import asyncio

import pytest

from ampere import Agent, Plan, UsageError
from ampere.arcs import Arc, Assignment, Breakdown, Probe, Role
from ampere.config import Config, ModelInfo
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import needs_sandbox
from tests.support.teams import NO, YES, playing

PAPER = Arc.load("research-paper")
SUITE = """\
probes:
  - name: tea
    arc: research-paper
    goal: Write about tea
    recording: recorded/tea.jsonl
    minimum: 0.5
    meters: {success: true, contains: [oolong, sencha], maxCalls: 3}
"""


@pytest.mark.parametrize(
    ("meters", "minimum", "scores", "passed"),
    [
        ({"success": True, "max_calls": 3, "max_tokens": 36}, 1, [1, 1, 1], True),
        ({"success": True, "max_calls": 2}, 1, [1, 0], False),
        ({"max_tokens": 35, "max_dollars": 0}, 1, [0, 1], False),
        ({"success": False}, 1, [0], False),
        ({"contains": ["OOLONG", "sencha"]}, 0.5, [0.5], True),
        ({"contains": ["oolong", "sencha"]}, 0.6, [0.5], False),
        ({"own": lambda report, trace: len(trace.agent_calls) / 4}, 0.75, [0.75], True),
    ],
)
async def test_a_probe_passes_if_every_meter_reaches_the_minimum(meters, minimum, scores, passed):
    probe = Probe("tea", PAPER, "Write about tea", meters, minimum=minimum)
    grade = await probe.run(playing((10, 2), writer="Oolong is good.", critic=YES))
    assert ([*grade.scores.values()], bool(grade)) == (scores, passed)


async def test_a_run_that_fails_scores_nothing_and_is_not_recorded(tmp_path):
    probe = Probe("tea", PAPER, "Write", {"max_calls": 9}, recording=tmp_path / "tea.jsonl")
    grade = await probe.run(playing(writer=RuntimeError("out of ink")), record=True)
    assert grade.scores == {"max_calls": 0} and "out of ink" in grade.reason
    assert not probe.recording.exists()


async def test_a_suite_is_recorded_once_and_then_needs_no_model(tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)
    (probe,) = Probe.load(tmp_path / "suite.yaml")
    with pytest.raises(UsageError, match="tea has no recording yet"):
        await probe.run()
    live = await probe.run(playing((10, 2), writer="Oolong.", critic=YES), record=True)
    replayed = await probe.run()
    assert live and replayed.scores == live.scores and replayed.trace.id != live.trace.id
    assert [s.usage for s in replayed.trace.team] == [s.usage for s in live.trace.team]


@needs_sandbox
async def test_it_grades_the_new_run_and_never_the_recording(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/wanted").write_text("oolong")
    roles = [Role("code", plugins=["files"]), Role("test", command="cmp wanted made")]
    options = {"workspace": tmp_path / "repo", "allow": ["files", "terminal"]}
    probe = Probe(
        "copy",
        Arc("a", roles),
        "Copy it",
        {"success": True},
        recording=tmp_path / "r.jsonl",
        **options,
    )
    model = playing(code=[ToolCall("write_file", {"path": "made", "text": "oolong"}), "done"])
    assert await probe.run(model, record=True) and await probe.run()
    (tmp_path / "repo/wanted").write_text("sencha")
    assert (await probe.run()).scores == {"success": 0}
    assert not (tmp_path / "repo/made").exists()


async def test_an_arc_that_asks_more_than_was_recorded_fails(tmp_path):
    def probe(**loop):
        arc = Arc("a", [Role("writer"), Role("critic", verdict=True, **loop)])
        return Probe("tea", arc, "Write", {"max_calls": 9}, recording=tmp_path / "r.jsonl")

    assert await probe().run(playing(critic=NO), record=True)
    grade = await probe(returns_to="writer", max_rounds=2).run()
    assert not grade and grade.reason == "the recording has no reply 1 of a.writer to task writer#2"


async def test_a_replay_calls_no_model_that_is_named_and_matches_parts_with_their_replies(tmp_path):
    named = ScriptedModel(lambda request: request.messages[0].text.upper())

    class Loud(Agent[Assignment, str]):
        async def plan(self, ctx, observation):
            return Plan(await ctx.ask(ctx.trigger.part, model=named))

    arc = Arc("a", [Role("split", minimum_rung=3), Role("work", agent=Loud, for_each="split")])
    probe = Probe("tea", arc, "Shout", {"contains": "b: B"}, recording=tmp_path / "r.jsonl")
    model = playing(split=Breakdown(summary="", parts=[*"abcdef"]))
    live = await probe.run(
        model, config=Config(models={model.name: ModelInfo(quality=3)}), record=True
    )
    assert (await probe.run()).report == live.report and len(named.requests) == 6


async def test_meetings_replay_whichever_began_first(tmp_path):
    async def code(request):
        is_slow = request.messages[0].text.endswith("slow")
        await asyncio.sleep(0.3 * (is_slow and request.step == 1))
        meet = ToolCall("hold_meeting", {"title": "Sync", "agenda": ["a", "b"][: 1 + is_slow]})
        return [meet, '{"summary": "ok", "settled": true}', "done"]

    split = Breakdown(summary="", parts=["slow", "quick"])
    arc = Arc("a", [Role("pm"), Role("code", for_each="pm", plugins="board")])
    probe = Probe(
        "tea", arc, "Meet", {"max_calls": 10}, recording=tmp_path / "r.jsonl", allow="board"
    )
    model = playing(pm=lambda request: split if request.output.schema else "Yes.", code=code)
    assert await probe.run(model, record=True) and await probe.run()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("maxCalls", "maxCals", "no meter 'maxCals'"),
        ("maxCalls: 3", "maxCalls: few", "the meter maxCalls"),
        ("goal: Write about tea", "goal: ' '", r"probes\[0\].goal"),
        ("minimum: 0.5", "minimum: 0", r"probes\[0\].minimum"),
        ("research-paper", "paper", "no arc 'paper'"),
        ("minimum: 0.5", "workspace: nowhere", "is not a folder"),
        ("probes:\n", SUITE, "two probes have the name tea"),
        (SUITE, "probes: []", "at least 1"),
    ],
)
def test_a_wrong_suite_is_refused_by_name(old, new, reason, tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE.replace(old, new))
    with pytest.raises(UsageError, match=f"suite.yaml: .*{reason}"):
        Probe.load(tmp_path / "suite.yaml")
