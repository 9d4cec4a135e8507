"""Webhooks, checked by the Standard Webhooks library."""

import base64
from contextlib import asynccontextmanager

import pytest
import standardwebhooks
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from ampere import Runtime, UsageError, UserMessage
from ampere.config import Config, Webhook
from ampere.serving.server import serving
from ampere.testing import ManualClock
from tests.support.chat_app import Model, Shop
from tests.support.shop import stored_bytes, until

SECRET = "whsec_" + base64.b64encode(bytes(range(24))).decode()


class Receiver:
    def __init__(self):
        self.tries, self.taken, self.refuses = [], [], lambda payload: False

    async def receive(self, request):
        payload = standardwebhooks.Webhook(SECRET).verify(await request.body(), request.headers)
        self.tries.append(request.headers["webhook-id"])
        if self.refuses(payload):
            return Response(status_code=302, headers={"location": "/hook"})
        self.taken.append(payload)
        return Response(status_code=204)


@asynccontextmanager
async def receiving(**options):
    receiver = Receiver()
    app = Starlette(routes=[Route("/hook", receiver.receive, methods=["POST"])])
    async with serving(app, "127.0.0.1", 0) as address:
        receiver.url = f"http://{address}/hook"
        receiver.config = Config(webhooks=[Webhook(receiver.url, SECRET, **options)])
        yield receiver


def shop(db, config, **options):
    return Runtime(db, agents=[Shop()], model=Model(), config=config, **options)


def said(text, thread="t"):
    return UserMessage(thread=thread, text=text)


@pytest.mark.contract
async def test_a_question_and_a_failure_are_sent_signed_and_once_by_two_processes(db, monkeypatch):
    monkeypatch.setenv("HOOK", SECRET)
    async with shop(db, None) as runtime:
        await runtime.run(said("fail"))  # before there was a webhook
    async with receiving() as receiver:
        file = db.with_name("ampere.toml")
        file.write_text(f'[[webhooks]]\nurl = "{receiver.url}"\nsecret = "env:HOOK"')
        async with shop(db, file) as runtime, shop(db, file):
            failed = await runtime.run(said("fail"))
            (question,) = (await runtime.run(said("refund"))).questions
            await until(lambda: len(receiver.taken) == 2)
        async with shop(db, file) as runtime:
            await runtime.idle()
    data = {payload["type"]: payload["data"] for payload in receiver.taken}
    assert (data["run.failed"]["run"], data["run.failed"]["code"]) == (failed.id, failed.code)
    assert data["question.opened"]["question"] == question.id
    assert data["question.opened"]["approval"]["arguments"] == {"dollars": 80}
    assert len(receiver.tries) == 2


async def test_a_refused_event_is_tried_again_also_after_a_restart_and_holds_up_no_other(db):
    clock = ManualClock()
    async with receiving(events=["run.failed"]) as receiver:
        receiver.refuses = lambda payload: payload["data"]["key"] == "t"
        async with shop(db, receiver.config, clock=clock) as runtime:
            for message in said("fail"), said("fail", "u"), said("refund"):
                await runtime.run(message)
                await runtime.idle()
            for seconds, tries in (4, 2), (1, 3), (9, 3), (1, 4):
                clock.advance(seconds)
                await runtime.idle()
                assert len(receiver.tries) == tries
        assert [payload["data"]["key"] for payload in receiver.taken] == ["u"]
        receiver.refuses = lambda payload: False
        async with shop(db, receiver.config) as runtime:
            await runtime.idle()
    assert "t" in [payload["data"]["key"] for payload in receiver.taken]
    assert len(set(receiver.tries)) == 2 and SECRET.encode() not in stored_bytes(db)


async def test_a_short_program_sends_before_it_leaves_but_nothing_that_was_forgotten(db):
    async with receiving() as receiver:
        receiver.refuses = lambda payload: True
        async with shop(db, receiver.config) as runtime:
            await runtime.run(said("fail", "gone"))
            await runtime.idle()
            await runtime.forget("gone")
        receiver.refuses = lambda payload: False
        async with shop(db, receiver.config) as runtime:
            await runtime.run(said("fail"))
    assert [payload["data"]["key"] for payload in receiver.taken] == ["t"]


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        (f'url = "example.com"\nsecret = "{SECRET}"', r"webhooks\[0\].url"),
        (f'url = "http://127.0.0.1:99999"\nsecret = "{SECRET}"', "no valid host and port"),
        ('url = "http://127.0.0.1:9"\nsecret = "hunter2"', "must be .whsec_"),
        ('url = "http://127.0.0.1:9"\nsecret = "env:UNSET"', "the variable UNSET"),
        (f'url = "http://127.0.0.1:9"\nsecret = "{SECRET}"\nevents = ["run"]', "run.failed"),
    ],
)
async def test_a_wrong_one_is_refused_at_the_start(lines, error, tmp_path):
    (file := tmp_path / "ampere.toml").write_text(f"[[webhooks]]\n{lines}")
    with pytest.raises(UsageError, match=error) as refusal:
        async with shop(":memory:", file):
            pass
    assert "hunter2" not in str(refusal.value)
