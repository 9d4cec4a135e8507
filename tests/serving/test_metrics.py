"""`/health` and `/metrics`."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ampere import Runtime, UserMessage
from ampere.config import Config, ModelInfo
from ampere.serving import create_app
from ampere.serving.server import serving
from ampere.testing import ManualClock
from tests.serving.support import APP, served
from tests.support.browser import client_of
from tests.support.chat_app import Model, Shop, reply
from tests.support.shop import start, until


def samples(response):
    families = text_string_to_metric_families(response.text)
    found = (sample for family in families for sample in family.samples)
    return {" ".join([it.name, *it.labels.values()]): it.value for it in found}


@pytest.mark.contract
async def test_metrics_count_runs_the_backlog_questions_latency_errors_and_spend(db):
    async def slowly(request):
        if request.messages[-1].text == "hang":
            await asyncio.Future()
        clock.advance(2)
        return reply(request)

    clock, agent = ManualClock(), type("Shop", (Shop,), {"max_concurrent": 1})()
    config = Config(models={"scripted": ModelInfo(input_price=1e6, output_price=0)})
    async with served(agent, db=db, model=Model(slowly), clock=clock, config=config) as it:
        for text in "hi", "fail", "refund":
            await it.runtime.run(UserMessage(thread=text, text=text))
        for thread in "abc":
            await it.runtime.publish(UserMessage(thread=thread, text="hang"))
        await until(lambda: len(it.model.requests) == 4)
        clock.advance(30)
        for _ in range(2):
            found = samples(await it.get("metrics", "ops+read"))
        for token, status in (None, 401), ("ada", 403), ("ops@acme+read", 403):
            assert (await it.get("metrics", token)).status_code == status
    assert (
        found.items()
        >= {
            "ampere_runs Shop completed": 1,
            "ampere_runs Shop failed": 1,
            "ampere_runs Shop waiting": 1,
            "ampere_runs Shop cancelled": 0,
            "ampere_backlog": 2,
            "ampere_backlog_age_seconds": 30,
            "ampere_open_questions": 1,
            "ampere_model_seconds_count scripted": 2,
            "ampere_model_seconds_sum scripted": 4,
            "ampere_model_errors_total model scripted": 1,
            "ampere_spend_dollars_total Shop scripted": 14,
        }.items()
    )


async def test_a_message_that_no_worker_has_taken_is_in_the_backlog(db):
    async with served(db=db, execute=False) as it:
        await it.runtime.publish(UserMessage(thread="t", text="hi"))
        assert samples(await it.get("metrics", "ops+read"))["ampere_backlog"] == 1


async def test_health_needs_no_token_and_says_when_the_log_is_out_of_reach():
    runtime = Runtime(":memory:", agents=[Shop()], model=Model())
    app = create_app(runtime, token="the-servers-own-token")
    async with serving(app, "127.0.0.1", 0) as at, client_of(f"http://{at}") as client:
        async with runtime:
            assert (await client.get("health")).json() == {"status": "ok"}
        assert (await client.get("health")).status_code == 503


@pytest.mark.slow
@pytest.mark.parametrize("command", ["worker", "ui", "serve"])
async def test_each_long_running_command_has_them(command, tmp_path):
    with start(command, APP, "--port", "0", cwd=tmp_path) as process:
        try:
            line = next(line for line in process.stdout if "http://" in line)
            url = next(word for word in line.split() if "://" in word).removesuffix("metrics")
            async with client_of(url) as client:
                assert (await client.get("health")).is_success
                assert samples(await client.get("metrics"))["ampere_backlog"] == 0
            process.terminate()
            assert process.wait() == 0
        finally:
            process.kill()
