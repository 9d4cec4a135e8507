import asyncio
import json
import re
from pathlib import Path

import pytest

from ampere.testing import ScriptedModel, ToolCall
from tests.meditator.helpers import (
    awake,
    impulse,
    journal,
    lived,
    mind,
    text_of,
    thinking,
    wordy,
    written,
)
from tests.support.provider import Pieces, calls
from tests.support.shop import needs_sandbox, start, until

FILES = "<m-read-file/><m-write-file/><m-edit/>"
TERMINAL = ["native_action:terminal"]


def agent(inside="", attributes=""):
    inside += "<m-objective>Do it.</m-objective>"
    return written(f'<m-agent name="max" {attributes}>You work.{inside}</m-agent>')


async def answer_of(file, replies, **options):
    model = ScriptedModel(replies)
    watch = await lived(file, model, max_bursts=None, **options)
    return watch.events("agent/answer", "max")[-1], watch, model.requests


def observed(watch):
    steps = watch.events("agent/step", "max")
    return [seen["observation"] for step in steps for seen in step["observations"]]


def job_in(request):
    return re.findall(r"Job (\w+) has started", text_of(request))[0]


async def test_an_agent_works_in_its_folder_and_its_task_is_an_ordinary_run():
    calls = [
        ToolCall("write_file", {"path": "a.txt", "content": "one\none\n"}),
        ToolCall("edit", {"path": "a.txt", "old": "one", "new": "two"}),
        ToolCall("edit", {"path": "a.txt", "old": "one", "new": "two", "replace_all": True}),
        [
            ToolCall("read_file", {"path": path, "maxBytes": 7})
            for path in ("a.txt", "../manifest.json")
        ],
    ]
    async with awake(agent(FILES), ScriptedModel([*calls, "Done."])) as watch:
        await watch.meditator.wait()
        runtime = watch.meditator.runtime
        run = (await runtime.runs())[-1]
        assert (await runtime.replay(run.id)).output.answer == "Done."
        statuses = [call.status for call in (await runtime.trace(run.id)).tool_calls]
    assert statuses == ["ok", "error", "ok", "ok", "error"]
    assert observed(watch)[3] == "   1\ttwo\n   2\ttwo\n[1 more bytes]"
    assert Path("memory/max/workspace/a.txt").read_text() == "two\ntwo\n"
    assert "🗣 Done." in journal("max")


@pytest.mark.parametrize(
    ("attributes", "replies", "reason", "steps"),
    [
        (
            'stopWhen="finish-tool"',
            ["Hm.", ToolCall("finish", {"summary": "All."})],
            "finish-tool",
            2,
        ),
        ('stopWhen="finish-tool"', ["Hm.", ToolCall("finish"), "Hm.", "Hm."], "no-tools", 4),
        (
            'maxSteps="2"',
            [ToolCall("read_file", {"path": str(n)}) for n in range(9)],
            "max-steps",
            2,
        ),
        ("", [ToolCall("read_file", {"path": "same"})] * 9, "halted", 5),
        ("", [], "error", 1),
    ],
)
async def test_why_a_task_ends(attributes, replies, reason, steps):
    answer, _, requests = await answer_of(agent(f"{FILES}<m-repeat-guard/>", attributes), replies)
    assert (answer["reason"], answer["steps"]) == (reason, steps)
    assert ("the same call" in text_of(requests[-1])) == (reason == "halted")


async def test_the_context_stays_within_its_budget_with_calls_and_results_together():
    def reply(request):
        if not request.tools:
            return "I wrote files. " * 200
        write = [
            ToolCall("write_file", {"path": f"{request.step}{n}", "content": "x" * 300})
            for n in "ab"
        ]
        return write if request.step < 30 else "Done."

    answer, _, requests = await answer_of(agent(f'{FILES}<m-context budget="3000"/>'), reply)
    steps = [request.messages for request in requests if request.tools]
    assert answer["answer"] == "Done." and "Your work so far" in steps[-1][1].text
    for messages in steps:
        assert messages[0].text == "Do it."
        assert sum(len(m.text) + sum(len(c.arguments) for c in m.calls) for m in messages) <= 3000
        asked = [call.id for message in messages for call in message.calls]
        assert asked == [message.answers for message in messages if message.role == "tool"]


async def test_a_service_hears_input_in_the_middle_of_a_task_and_idles_between_tasks():
    told = asyncio.Event()

    async def reply(request):
        if request.messages[-1].text == "Do it.":
            await told.wait()
            return ToolCall("read_file", {"path": "x"})
        return f"Heard: {request.messages[-1].text}"

    model = ScriptedModel(reply)
    async with awake(agent(f"{FILES}<m-ws/>"), model) as watch:
        await until(lambda: model.requests)
        await watch.meditator.say("And quickly.")
        told.set()
        assert (await watch.seen("agent/answer"))["answer"] == "Heard: And quickly."
        await watch.meditator.say("Next.")
        assert (await watch.seen("agent/answer", 2))["answer"] == "Heard: Next."
    assert len(model.requests) == 3


async def test_a_task_goes_on_after_sleep_and_repeats_no_step():
    async def first(request):
        if request.step == 2:
            await asyncio.Event().wait()
        return ToolCall("write_file", {"path": "a", "content": "once"})

    async with awake(agent(FILES), model := ScriptedModel(first)):
        await until(lambda: len(model.requests) == 2)
    Path("memory/max/workspace/a").unlink()
    answer, _, requests = await answer_of(agent(FILES), ["unused", "Done."])
    assert (answer["steps"], len(requests)) == (2, 1)
    assert not Path("memory/max/workspace/a").exists()


@needs_sandbox
async def test_a_job_runs_in_the_background_and_can_be_checked_killed_and_waited_for():
    def reply(request):
        last = request.messages[-1].text
        if request.step == 1:
            return ToolCall("spawn", {"language": "bash", "script": "echo early; sleep 600"})
        if "killed" in last:
            return ToolCall("spawn", {"language": "python", "script": "print(6 * 7)"})
        if "killed" in text_of(request):
            latest = re.findall(r"Job (\w+) has started", text_of(request))[-1]
            calls = [call.name for message in request.messages for call in message.calls]
            return "Done." if calls[-1] == "wait" else ToolCall("wait", {"id": latest})
        if "early" in last:
            return ToolCall("kill", {"id": job_in(request)})
        return ToolCall("wait", {"id": job_in(request), "timeout": 0.5})

    answer, watch, _ = await answer_of(agent("<m-jobs/>"), reply, grants=TERMINAL)
    assert answer["answer"] == "Done."
    assert any(re.fullmatch(r"Job \w+ is running.\nearly", seen) for seen in observed(watch))
    assert observed(watch)[-1].endswith("has ended:\n42")


@needs_sandbox
async def test_a_message_ends_a_wait():
    def reply(request):
        if request.step == 1:
            return ToolCall("spawn", {"language": "bash", "script": "sleep 600"})
        return ToolCall("wait", {"id": job_in(request)}) if request.step == 2 else "Stopped."

    model = ScriptedModel(reply)
    async with awake(agent("<m-jobs/><m-ws/>"), model, grants=TERMINAL) as watch:
        await until(lambda: len(model.requests) == 2)  # or it could hear before it waits
        await watch.meditator.say("Never mind.")
        assert (await watch.seen("agent/answer"))["answer"] == "Stopped."


async def test_a_sub_agent_has_private_tools_and_its_end_is_announced():
    def reply(request):
        if request.agent == "max:clerk":
            return [ToolCall("write_file", {"path": "n", "content": "7"}), "Wrote 7."][
                request.step - 1
            ]
        if request.step == 1:
            return ToolCall("spawn_agent", {"agent": "clerk", "task": "Write."})
        news = request.messages[-1]
        return news.text if news.role == "user" else ToolCall("wait", {"id": job_in(request)})

    clerk = '<m-agent name="clerk" role="subagent">You write.<m-write-file/></m-agent>'
    answer, _, requests = await answer_of(agent(f"<m-jobs/>{clerk}"), reply)
    assert answer["answer"].endswith("has ended (no-tools): Wrote 7.")
    offered = {request.agent: {tool.name for tool in request.tools} for request in requests}
    assert offered == {
        "max": {"spawn_agent", "check", "wait", "list_jobs", "kill"},
        "max:clerk": {"write_file"},
    }
    assert Path("memory/max/workspace/n").read_text() == "7"


async def test_an_agent_inside_a_mind_is_one_of_its_hands():
    file = mind(
        '<m-act every="1"><m-agent name="clerk" role="subagent">You count.</m-agent></m-act>'
    )
    asks = ToolCall("clerk", {"task": "Count the herons."})
    await lived(
        file, thinking(wordy, reaching_for=impulse("count"), the_hands=asks, You_count="Nine.")
    )
    assert "> ⟂ Nine." in journal()


@needs_sandbox
async def test_a_root_that_a_script_turns_into_a_link_leads_nowhere(tmp_path):
    (tmp_path / "outside").mkdir()
    link = ToolCall("terminal", {"language": "bash", "script": f"ln -s {tmp_path}/outside docs"})
    calls = [link, ToolCall("write_file", {"path": "x", "content": "x"}), "Done."]
    file = agent('<m-terminal/><m-write-file root="workspace/docs"/>')
    for _ in range(2):
        _, watch, _ = await answer_of(file, calls, grants=TERMINAL)
        assert observed(watch)[1].startswith("Error") and not any(Path("outside").iterdir())


async def test_a_tool_that_is_left_out_cannot_be_called_even_with_its_grant():
    call = ToolCall("terminal", {"language": "bash", "script": "echo ran"})
    options = {"grants": TERMINAL, "sandbox": False}
    _, watch, requests = await answer_of(agent("<m-terminal/>"), [call, "Done."], **options)
    assert observed(watch) == ["Error: there is no tool named terminal"] and not requests[0].tools


async def test_an_estimate_stops_a_task_at_its_cap():
    calls = [ToolCall("read_file", {"path": str(n)}) for n in range(30)]
    file = agent(f'{FILES}<m-economy budget="1" estOutPrice="1"/>')
    watch = await lived(file, ScriptedModel(calls, tokens=(0, 1_000_000)), max_bursts=None)
    assert len(watch.events("agent/step")) == 2 and "hard cap" in journal("max")


@pytest.mark.slow
@needs_sandbox
async def test_sleep_lets_a_script_end_so_that_its_outcome_is_known():
    script = "touch begun; sleep 11; echo ended"
    replies = [ToolCall("terminal", {"language": "bash", "script": script}), "Done."]
    async with awake(agent("<m-terminal/>"), ScriptedModel(replies), grants=TERMINAL):
        await until(Path("memory/max/workspace/begun").exists)
    answer, _, requests = await answer_of(agent("<m-terminal/>"), replies)
    assert (answer["answer"], requests[0].messages[-1].text) == ("Done.", "ended")


@pytest.mark.slow
@needs_sandbox
async def test_an_agent_is_told_of_a_job_that_a_crash_interrupted(tmp_path, provider):
    script = json.dumps({"language": "bash", "script": "touch begun; sleep 600"})
    provider.replies += [calls(("spawn", script)), Pieces([])]
    flags = ["--model", "openai/gpt-6-luna", "--grant", *TERMINAL]
    with start("meditator", "-a", agent("<m-jobs/>"), *flags, cwd=tmp_path) as process:
        await until(lambda: Path("memory/max/workspace/begun").exists() and not provider.replies)
        process.kill()

    def reply(request):
        last = request.messages[-1].text
        return (
            last if "crash" in last else ToolCall("wait", {"id": job_in(request), "timeout": 0.2})
        )

    answer, _, _ = await answer_of(agent("<m-jobs/>"), reply)
    assert "a crash interrupted it" in answer["answer"]
