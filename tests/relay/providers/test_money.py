"""What is recorded is what was billed, and a cap holds against all of it."""

import asyncio
import io

import pypdf
import pytest

from ampere import Agent, Attachment, Event, Limits, Runtime
from ampere.config import Budget
from ampere.events import ModelReplied
from ampere.testing import ScriptedModel
from tests.relay.providers.server import READ, WRITTEN, Say, calling
from tests.relay.providers.ways import Talker, ask, only, streamed_and_whole, talker
from tests.support.provider import Pieces, Status


@only("chat", "responses", "anthropic", "gemini")
@streamed_and_whole
async def test_cached_and_reasoning_tokens_are_counted_and_priced_as_litellm_does(way, streamed):
    from ampere.relay.providers.clients.through_litellm import litellm  # with its bundled prices

    way.script(Say("ok", cached=60, reasoning=15))
    usage = (await way.ask(Talker(), streamed=streamed)).trace.usage
    counts = usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens
    assert counts == (READ, 60, WRITTEN, 15)
    model = way.model.replace("responses/", "")
    prices = litellm.cost_per_token(model, READ, WRITTEN, cache_read_input_tokens=60)
    assert usage.cost == pytest.approx(sum(prices))


@pytest.mark.parametrize(
    ("model", "read", "tier"),
    [
        ("openai/gpt-6-luna", 1000, "priority"),
        ("openai/gpt-6-luna", 1000, "flex"),
        ("openai/gpt-6-luna", 300_000, None),
        ("openai/gpt-6-luna", 300_000, "priority"),
        ("dashscope/qwen-flash", 1000, None),
        ("dashscope/qwen-flash", 300_000, None),
    ],
)
async def test_tiers_of_service_and_of_length_have_their_prices(provider, model, read, tier):
    from ampere.relay.providers.clients.through_litellm import litellm  # with its bundled prices

    provider.replies = [{"content": "ok", "usage": {"prompt_tokens": read, "completion_tokens": 9}}]
    settings = {"api_base": provider.url, "api_key": "none", "service_tier": tier}
    async with Runtime(":memory:", agents=[talker(settings=settings)], model=model) as runtime:
        cost = (await ask(runtime)).trace.usage.cost
    assert cost == pytest.approx(sum(litellm.cost_per_token(model, read, 9, service_tier=tier)))


@pytest.mark.parametrize(
    ("settings", "price", "refuses"),
    [
        ({}, 0.5e-6, False),
        ({}, 0.5e-6, True),
        ({"service_tier": "priority"}, 1e-6, False),
        ({"n": 3}, 0.5e-6, False),
    ],
    ids=["plain", "refusals", "priority", "n"],
)
async def test_a_cap_holds_against_a_provider_that_writes_all_it_may(
    provider, settings, price, refuses
):
    class Greedy(list):
        def pop(self, _):
            most = provider.requests[-1]["max_completion_tokens"] * settings.get("n", 1)
            billed.append(most * price)
            said = {"content": None, "refusal": "No."} if refuses else {"content": "ok"}
            return said | {"usage": {"prompt_tokens": 1, "completion_tokens": most}}

    billed, provider.replies = [], Greedy()
    agent = talker(settings=settings, budgets=[Budget(dollars=0.002, per="ever")])
    async with Runtime(":memory:", agents=[agent], model="openai/gpt-6-luna") as runtime:
        codes = [(await ask(runtime)).run.code for _ in range(3)]
        (spent,) = await runtime.spend()
    assert 0.0015 < sum(billed) <= 0.002 and codes[-1] == "over_budget"
    assert spent.dollars == pytest.approx(sum(billed), rel=0.001)


@only("chat", "responses", "anthropic")
async def test_a_stream_cut_in_a_tool_call_keeps_its_reservation_and_shows_in_spend(way):
    cut = calling("write", text="word " * 200)
    cut.breaks = True
    way.server.replies, way.budgets = lambda _: cut, [Budget(tokens=2000, per="ever")]
    async with way.runtime(Talker(), limits=Limits(model_retries=1)) as runtime:
        got = await ask(runtime, streamed=True)
        (spent,) = await runtime.spend()
    assert (got.run.code, len(way.server.requests), spent.calls) == ("over_budget", 1, 1)
    assert spent.output_tokens > 100 and spent.dollars == pytest.approx(got.trace.usage.cost)


@pytest.mark.parametrize("faults", ["cut 503 503 503", "503 cut 503 503", "cut cut cut cut"])
async def test_a_new_reservation_brings_no_more_attempts(provider, faults):
    kinds = {"cut": Pieces(["Hal"], then="cut"), "503": Status(503, "busy")}
    provider.replies = [kinds[fault] for fault in faults.split()]
    agent = talker(budgets=[Budget(dollars=5, per="ever")], outage_seconds=0)
    options = {"model": "openai/gpt-6-luna", "limits": Limits(model_retries=2)}
    async with Runtime(":memory:", agents=[agent], **options) as runtime:
        got = await ask(runtime, streamed=True)
    assert (got.run.code, len(provider.requests)) == ("unavailable", 3)


@pytest.mark.parametrize(("kind", "cost"), [(object, None), (ScriptedModel, 0)])
async def test_an_interrupted_call_to_ones_own_model_has_an_unknown_cost(kind, cost):
    class Silent(kind):
        name = "house/silent"

        def __init__(self):
            pass

        async def complete(self, request, on_text):
            await asyncio.Event().wait()

    options = {"model": Silent(), "limits": Limits(model_seconds=0.05)}
    async with Runtime(":memory:", agents=[talker(outage_seconds=0)], **options) as runtime:
        got = await ask(runtime)
    assert (got.run.code, got.trace.usage.cost) == ("timeout", cost)


@only("anthropic")
async def test_a_pdf_is_reserved_for_by_its_pages(way):
    class Filed(Event):
        file: Attachment

    class Reader(Agent[Filed, str]):
        settings, budgets = {"max_tokens": 100}, [Budget(dollars=5, per="ever")]

    async def reserved(data):
        way.script("ok")
        got = await way.ask(Reader(), Filed(file=Attachment(data, "application/pdf")))
        return got.trace.model_calls[0].reserved.tokens

    def pdf(pages):
        writer = pypdf.PdfWriter()
        for _ in range(pages):
            writer.add_blank_page(100, 100)
        writer.write(data := io.BytesIO())
        return data.getvalue()

    one, three = await reserved(pdf(1)), await reserved(pdf(3))
    assert one < 9000 and three - one == 16_000
    assert await reserved(b"%PDF damaged") > 1_000_000


@only("chat")
async def test_an_unknown_cost_reads_back_as_unknown(way, db):
    way.model, way.db = "openai/house-model", db
    way.script("ok")
    await way.ask(Talker())
    async with Runtime(db) as runtime:
        assert [r.event.usage.cost async for r in runtime.events(ModelReplied)] == [None]
