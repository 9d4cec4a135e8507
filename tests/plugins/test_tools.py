import asyncio
import threading
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from ampere import Context, Runtime, ToolError, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import (
    A17,
    LOOK_UP,
    Agent,
    Clerk,
    Said,
    assert_every_call_ends_once,
    planning,
    run_once,
    stored_bytes,
)


class Parcel(BaseModel):
    sent: date


def having(*tools, **attributes):
    class Worker(Agent[Said, str]):
        pass

    return type("Worker", (Worker,), {"tools": tools, **attributes})()


async def result_of(function, arguments="{}"):
    """What the model is told."""
    replies = [ToolCall(function.__name__, arguments), "done"]
    run, _, requests = await run_once(having(function), replies)
    assert run.status == "completed"
    return requests[1].messages[-1].text


async def test_a_plain_function_is_described_and_called_by_its_signature():
    def track(run: Context, parcel: Parcel, json: Annotated[int, Field(description="Days")] = 2):
        """Follow a parcel."""
        return {"year": parcel.sent.year, "days": json, "by": run.trigger.text}

    _, trace, requests = await run_once(
        having(track), [ToolCall("track", {"parcel": {"sent": "2030-01-02"}}), "ok"]
    )
    (schema,) = requests[0].tools
    assert (schema.description, schema.parameters["required"]) == ("Follow a parcel.", ["parcel"])
    assert schema.parameters["properties"]["json"] == {
        "type": "integer",
        "default": 2,
        "description": "Days",
    }
    assert trace.tool_calls[0].result == {"year": 2030, "days": 2, "by": "hello"}


async def test_sync_tools_run_together_and_off_the_loop():
    everyone = threading.Barrier(12, timeout=30)

    def meet(number: int) -> int:
        everyone.wait()
        return number

    calls = [ToolCall("meet", {"number": number}) for number in range(12)]
    _, _, requests = await run_once(having(meet), [calls, "done"])
    assert [message.text for message in requests[1].messages[2:]] == [str(n) for n in range(12)]


@pytest.mark.parametrize(
    "error",
    [ValueError("jam"), SystemExit("jam"), asyncio.CancelledError("jam"), TimeoutError("jam")],
)
async def test_a_tools_error_goes_back_to_the_model(error):
    async def break_down():
        raise error

    assert await result_of(break_down) == f"Error: {type(error).__name__}: jam"


async def test_a_tool_that_hangs_times_out():
    release = threading.Event()

    @tool(timeout=0.01, read_only=True)
    async def read():
        await asyncio.Event().wait()

    @tool(timeout=0.01)
    def write():
        release.wait()

    assert await result_of(read) == "Error: read timed out after 0.01 s"
    assert (await result_of(write)).endswith("and may still have taken effect")
    release.set()


async def test_a_tool_that_does_not_exist_is_an_error_for_the_model():
    _, _, requests = await run_once(having(), [ToolCall("teleport"), "sorry"])
    assert requests[1].messages[-1].text == "Error: there is no tool named teleport"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("a\0b\ud800", "a\0b\\ud800"),
        ({"k": ["\udfff"]}, '{"k":["\\\\udfff"]}'),
        (float("nan"), "nan"),
        (None, "null"),
        (object(), "Error: odd ran, but its result cannot be kept"),
        (
            "x" * 9_000_000,
            "Error: odd ran, but its result cannot be kept: ampere.ToolFinished takes",
        ),
    ],
    ids=["NUL and surrogate", "nested surrogate", "NaN", "None", "not JSON", "too large"],
)
async def test_the_run_goes_on_whatever_a_tool_returns(value, text):
    def odd():
        return value

    assert (await result_of(odd)).startswith(text)


async def test_a_call_past_the_step_limit_is_closed_and_the_run_says_why():
    clerk = Clerk()
    clerk.max_steps = 3
    async with Runtime(
        ":memory:", agents=[clerk], model=ScriptedModel(lambda _: LOOK_UP)
    ) as runtime:
        run = await runtime.run(A17)
        await assert_every_call_ends_once(runtime, run.id)
        trace = await runtime.trace(run.id)
        assert (await runtime.replay(run.id)).whole
    assert [call.status for call in trace.tool_calls] == ["ok", "ok", "skipped"]
    assert (run.status, run.reason) == (
        "failed",
        "the run reached its limit of 3 steps (max_steps)",
    )


async def test_hooks_get_typed_results_from_tools_and_steps():
    def find(year: int) -> Parcel:
        return Parcel(sent=date(year, 1, 1))

    async def later():
        return Parcel(sent=date(2031, 1, 1))

    async def plan(ctx):
        found = await ctx.use(find, year=2030)
        stepped = await ctx.step(lambda: later(), returns=Parcel)
        with pytest.raises(ToolError, match="pass returns=Parcel"):
            await ctx.step(later)
        with pytest.raises(ToolError, match="ZeroDivisionError"):
            await ctx.step(lambda: 1 / 0)
        return found.sent.year, stepped.sent.year

    run, _, _ = await run_once(planning(plan, tools=[find]))
    assert run.output == "(2030, 2031)"


@pytest.mark.slow
async def test_stored_bytes_grow_in_step_with_the_run(tmp_path):
    def fill() -> str:
        return "x" * 500

    sizes = []
    for steps in (100, 1000):
        db = tmp_path / f"{steps}.db"
        replies = [*[ToolCall("fill")] * steps, "done"]
        _, trace, requests = await run_once(having(fill, max_steps=steps + 1), replies, db=db)
        assert trace.prompt(trace.model_calls[-1].call)[1] == list(requests[-1].messages)
        assert stored_bytes(db).count(b"x" * 500) <= steps + 1
        sizes.append(db.stat().st_size)
    assert sizes[1] < 11 * sizes[0]
